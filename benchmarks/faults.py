"""Kills a random worker, shard or learner of one run on Ray, every 20 s.

    python benchmarks/faults.py [--minutes 10] [--preset cartpole] [--seed 0]

Prints the seconds from each kill until a report shows the role at work again, whether any counter
fell, and whether the run reached its preset's `stop.eval_return`. Reports come four times a second.
"""

import argparse
import math
import random
import time
from statistics import median

import apex
from live_run import live_run

EVERY, WORKERS, LAST_EVALUATIONS = 20, 2, 10
SETTINGS = [f"actors.count={WORKERS}", "replay.shards=2", "checkpoint.every_seconds=10"]
# What a role's work adds to. A shard's has a series for each shard, and all of them must grow.
WORK = {
    "worker": "apex_env_steps_total",
    "shard": "apex_replay_steps_sampled_total",
    "learner": "apex_learner_updates_total",
}


class Watch:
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

    def kill(self, role, process):
        """The seconds until its replacement works; infinite if it does not by the next kill."""
        restarts = "apex_restarts_total", (("role", role),)
        before, killed = self.values[restarts], time.monotonic()
        process.kill()

        def is_replaced(values):
            return values[restarts] > before and values["apex_actors_alive", ()] == WORKERS

        if self.until(is_replaced, killed + EVERY):
            work = {key: value for key, value in self.values.items() if key[0] == WORK[role]}
            if self.until(lambda values: all(values[key] > work[key] for key in work), killed + EVERY):
                return time.monotonic() - killed
        return math.inf


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--preset", default="cartpole")
    parser.add_argument("--seed", type=int, default=0, help="of the run, and of the choice of victims")
    options = parser.parse_args()
    goal, rng = apex.load_config(options.preset).stop.eval_return, random.Random(options.seed)
    if goal is None:
        parser.error(f"{options.preset} has no stop.eval_return, so nothing says when it is solved")

    seconds = {role: [] for role in WORK}
    with live_run(options.preset, f"seed={options.seed}", *SETTINGS, "metrics.every_seconds=0.25") as run:
        run.wait_until(lambda report: report["updates"] and report["actors_alive"] == WORKERS)
        watch, start = Watch(run), time.monotonic()
        for turn in range(math.ceil(options.minutes * 60 / EVERY)):
            role = rng.choice([role for role in WORK if run.processes(role)])
            seconds[role].append(watch.kill(role, rng.choice(run.processes(role))))
            print(f"{turn * EVERY:>5} s  {role:<8} works again after {seconds[role][-1]:.1f} s", flush=True)
            watch.until(lambda _: False, start + (turn + 1) * EVERY)
        reports = run.reports()

    print("\n| Killed | Kills | Median, s | Slowest, s |\n|---|---|---|---|")
    for role, found in seconds.items():
        if found:
            print(f"| {role} | {len(found)} | {median(found):.1f} | {max(found):.1f} |")
    last = reports[-1]
    returns = list(
        {one["eval_env_steps"]: one["eval_return"] for one in reports if "eval_return" in one}.values()
    )
    best, late = max(returns, default=math.nan), median(returns[-LAST_EVALUATIONS:] or [math.nan])
    print(f"\n{last['env_steps']:,.0f} steps, of which replay lost {last['replay_steps_lost']:,.0f}")
    print(f"counters that fell, of {len(watch.counters)}: {', '.join(sorted(watch.fallen)) or 'none'}")
    print(f"evaluations at or above {goal:g}: {sum(one >= goal for one in returns)} of {len(returns)}")
    print(f"solved by the best agent: {'yes' if best >= goal else 'no'} ({best:.5g})")
    print(
        f"solved at the end: {'yes' if late >= goal else 'no'} ({late:.5g}, median of the last evaluations)"
    )


if __name__ == "__main__":
    main()
