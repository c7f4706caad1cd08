"""Does something to one run on a cluster of two nodes, every 20 s.

It kills a random worker, shard or learner; or, for longer than a deadline, it stops the driver, stops every
process, or takes the second node's link down. The nodes are network namespaces, so this needs Linux.
"""

import itertools
import math
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from ours.live_run import live_run
from ours.runs import curve
from two_nodes import ADDRESS, paused, two_nodes

EVERY, WORKERS = 20, 2
DEADLINE, LONGEST = 20, 120  # Seconds. The last is for the run to be at work again.
PAUSE = 62  # Seconds. Ray has limits of its own at 60.
SETTINGS = {"actors.count": WORKERS, "replay.shards": 2, "checkpoint.every_seconds": 10}
SETTINGS |= {"faults.deadline_seconds": DEADLINE, "metrics.every_seconds": 0.25}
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


def recoveries(seed, preset, minutes=10, faults=FAULTS):
    """For each fault: how often it came, what was replaced, and the seconds until the run worked again."""
    rng = random.Random(seed)
    seconds, replaced = defaultdict(list), defaultdict(int)
    with (
        tempfile.TemporaryDirectory() as home,
        two_nodes(Path(home)) as (head, second),
        live_run(preset, SETTINGS | {"seed": seed}, "--address", ADDRESS, start=head.start) as run,
    ):
        run.wait_until(lambda report: report["updates"] and report["actors_alive"] == WORKERS)
        watch, start = ReportReader(run), time.monotonic()
        for fault in itertools.cycle(faults):
            began, before = time.monotonic(), watch.restarts()
            if began - start >= minutes * 60:
                break
            name, taken = strike(fault, watch, head, second, rng)
            watch.until(lambda _: False, max(min(began + EVERY, start + minutes * 60), time.monotonic() + 3))
            seconds[name].append(taken)
            replaced[name] += watch.restarts() - before
        last = run.newest()
        found = {
            "steps": last["env_steps"],
            "steps lost": last["replay_steps_lost"],
            "counters that fell": len(watch.fallen),
            "best return": max((score for _, score in curve(run.folder)), default=math.nan),
        }
    for name, times in sorted(seconds.items()):
        found |= {f"{name}: times": len(times), f"{name}: replaced": replaced[name]}
        found |= {f"{name}: median s": median(times), f"{name}: longest s": max(times)}
    return found
