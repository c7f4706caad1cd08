"""The memory of runs on Ray."""

import re
import time
from contextlib import suppress
from pathlib import Path

from ours.live_run import live_run

FILLING_SECONDS = 1800


def growth(seed, minutes=20, capacity=20_000):
    """Of `cartpole`, once its replay is full. It saves that every 30 s."""
    settings = {"seed": seed, "actors.count": 2, "replay.shards": 2, "replay.capacity": capacity}
    with live_run("cartpole", settings | {"checkpoint.replay": True, "checkpoint.every_seconds": 30}) as run:
        # By twice the capacity, every shard has written to all of its memory.
        run.wait_until(lambda report: report.get("replay_steps_evicted", 0) > capacity, FILLING_SECONDS)
        totals = [_mebibytes(run)]
        for _ in range(10):
            run.sleep(6 * minutes)
            totals.append(_mebibytes(run))
        steps = run.newest()["env_steps"]
    return {"steps": steps, "first MiB": totals[0], "last MiB": totals[-1], "most MiB": max(totals)}


def _mebibytes(run):
    """Anonymous and shared pages, each once. Mapped files, such as libraries, would dilute the growth."""
    total = 0
    for process in run.processes():
        with suppress(FileNotFoundError, ProcessLookupError):
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup))) / 2**10
    return total


def learner_peak(seed, seconds=8):
    """The most that the learner's process holds under the default SAC, looked at five times a second."""
    with live_run(None, {"seed": seed, "env.id": "Pendulum-v1", "algo.name": "sac"}) as run:
        run.wait_until(lambda report: report["env_steps"])
        (learner,) = run.processes("learner")
        end, most = time.monotonic() + seconds, 0
        while time.monotonic() < end:
            most = max(most, learner.memory_info().rss)
            run.sleep(0.2)
    return {"MB": most / 1e6}
