"""Does something to one run on a cluster of two nodes, every 20 s.

    python benchmarks/faults.py [--minutes 10] [--preset cartpole] [--seed 0]

It kills a random worker, shard or learner; or, for longer than a deadline, it stops the driver, stops every
process, or takes the second node's link down. The nodes are network namespaces, so this needs Linux.

Prints the seconds until a report shows the run at work again, what was replaced, whether any counter fell,
and whether the run reached its preset's `stop.eval_return`. Reports come four times a second.
"""

import argparse
import itertools
import math
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import apex
from live_run import live_run
from two_nodes import ADDRESS, paused, two_nodes

EVERY, WORKERS, LAST_EVALUATIONS = 20, 2, 10
DEADLINE, LONGEST = 20, 120  # Seconds. The last is for the run to be at work again.
PAUSE = 62  # Seconds. Ray has limits of its own at 60.
SETTINGS = [f"actors.count={WORKERS}", "replay.shards=2", "checkpoint.every_seconds=10"]
SETTINGS += [f"faults.deadline_seconds={DEADLINE}", "metrics.every_seconds=0.25", "--address", ADDRESS]
FAULTS = ("silent node", "kill", "kill", "driver stopped", "kill", "kill", "job stopped", "kill", "kill")
# What a role's work adds to. A shard's has a series for each shard, and all of them must grow.
WORK = {
    "worker": "apex_env_steps_total",
    "shard": "apex_replay_steps_sampled_total",
    "learner": "apex_learner_updates_total",
}


class ReportReader:
    """Reads every report, and remembers the counters that fell."""

    def __init__(self, run):
        self.run, self.values, self.counters, self.fallen = run, run.scrape()[0], set(), set()

    def until(self, holds, deadline):
        while time.monotonic() < deadline:
            self.run.sleep(0.1)
            before, (self.values, counters) = self.values, self.run.scrape()
            self.fallen |= {key[0] for key in self.counters if self.values.get(key, 0) < before[key]}
            self.counters = counters
            if holds(self.values):
                return True
        return False

    def restarts(self):
        return sum(value for key, value in self.values.items() if key[0] == "apex_restarts_total")

    def recovery(self, since, restarts, roles=tuple(WORK)):
        """The seconds until there have been `restarts` in all and the `roles` work; infinite if never."""

        def is_whole(values):
            return self.restarts() >= restarts and values["apex_actors_alive", ()] == WORKERS

        if self.until(is_whole, since + LONGEST):
            work = {key: value for key, value in self.values.items() if key[0] in map(WORK.get, roles)}
            if self.until(lambda values: all(values[key] > work[key] for key in work), since + LONGEST):
                return time.monotonic() - since
        return math.inf


def strike(fault, watch, head, second, rng):
    """Return the fault's name, and the seconds from its end, or for a silent node its start, to recovery."""
    before = watch.restarts()
    if fault == "kill":
        hosts = {role: head.processes(role) + second.processes(role) for role in WORK}
        role = rng.choice([role for role in WORK if hosts[role]])
        rng.choice(hosts[role]).kill()
        return f"{role} killed", watch.recovery(time.monotonic(), before + 1, [role])
    if fault == "silent node":
        hosted = sum(len(second.processes(role)) for role in WORK)
        second.run("ip link set wire down")
        seconds = watch.recovery(time.monotonic(), before + hosted)
        second.run("ip link set wire up")
        return fault if hosted else "silent node, empty", seconds
    with paused([watch.run.driver] if fault == "driver stopped" else head.processes() + second.processes()):
        time.sleep(PAUSE)
    return fault, watch.recovery(time.monotonic(), before)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--preset", default="cartpole")
    parser.add_argument("--seed", type=int, default=0, help="of the run, and of the choice of victims")
    options = parser.parse_args()
    goal, rng = apex.load_config(options.preset).stop.eval_return, random.Random(options.seed)
    if goal is None:
        parser.error(f"{options.preset} has no stop.eval_return, so nothing says when it is solved")

    seconds, replaced = defaultdict(list), defaultdict(int)
    with (
        tempfile.TemporaryDirectory() as home,
        two_nodes(Path(home)) as (head, second),
        live_run(options.preset, f"seed={options.seed}", *SETTINGS, start=head.start) as run,
    ):
        run.wait_until(lambda report: report["updates"] and report["actors_alive"] == WORKERS)
        watch, start = ReportReader(run), time.monotonic()
        for fault in itertools.cycle(FAULTS):
            began, before = time.monotonic(), watch.restarts()
            if began - start >= options.minutes * 60:
                break
            name, taken = strike(fault, watch, head, second, rng)
            print(f"{began - start:>5.0f} s  {name:<16} at work again after {taken:.1f} s", flush=True)
            watch.until(lambda _: False, max(began + EVERY, time.monotonic() + 3))
            seconds[name].append(taken)
            replaced[name] += watch.restarts() - before
        reports = run.reports()
        last = run.newest()

    print("\n| Fault | Times | Replaced | Median, s | Slowest, s |\n|---|---|---|---|---|")
    for name, found in sorted(seconds.items()):
        print(f"| {name} | {len(found)} | {replaced[name]:.0f} | {median(found):.1f} | {max(found):.1f} |")
    returns = list(
        {row["eval_env_steps"]: row["eval_return"] for row in reports if "eval_return" in row}.values()
    )
    best, late = max(returns, default=math.nan), median(returns[-LAST_EVALUATIONS:] or [math.nan])
    print(f"\n{last['env_steps']:,.0f} steps, of which replay lost {last['replay_steps_lost']:,.0f}")
    print(f"counters that fell, of {len(watch.counters)}: {', '.join(sorted(watch.fallen)) or 'none'}")
    print(f"evaluations at or above {goal:g}: {sum(score >= goal for score in returns)} of {len(returns)}")
    print(f"solved by the best agent: {'yes' if best >= goal else 'no'} ({best:.5g})")
    print(
        f"solved at the end: {'yes' if late >= goal else 'no'} ({late:.5g}, median of the last evaluations)"
    )


if __name__ == "__main__":
    main()
