"""What the driver and a shard cost as a run on Ray grows."""

import itertools
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

import apex
from apex.folder.report_file import newest_report
from apex.folder.run_folder import ask_for_workers
from apex.run.collection import Collection
from ours.live_run import holds_role


def grow(seed, counts, seconds=20):
    """For each count of sleeping workers: requests and steps a second, and the driver's and shard's CPU."""
    send, requests = Collection._send, itertools.count()
    Collection._send = lambda *args, **kwargs: (next(requests), send(*args, **kwargs))
    settings = {"env.id": "ours.environments:Noise-v0", "algo.n_step": 1, "eval.episodes": 0, "seed": seed}
    settings |= {"actors.count": counts[0], "replay.samples_per_insert": 0.1, "stop.seconds": 900}
    settings |= {"algo.name": "dqn", "learner.compile": False}
    with tempfile.TemporaryDirectory() as run, ThreadPoolExecutor(1) as beside:
        watching = beside.submit(_watch, Path(run), counts, seconds, requests)
        watching.add_done_callback(lambda _: psutil.Process().terminate())  # The run takes that as its stop.
        with suppress(KeyboardInterrupt):
            apex.train(None, settings, out=run, quiet=True)
        return watching.result(60)


def _watch(run, counts, seconds, requests):
    def until_alive(count):
        for _ in range(600):
            report = newest_report(run)
            if report and report["actors_alive"] == count:
                return
            time.sleep(0.5)
        raise TimeoutError(f"{count} workers did not start")

    until_alive(counts[0])
    driver, found = psutil.Process(), {}
    (shard,) = [child for child in driver.children(recursive=True) if holds_role(child, "shard")]

    def spent():
        return np.array([next(requests), *(1000 * sum(proc.cpu_times()[:2]) for proc in (driver, shard))])

    for count in counts:
        ask_for_workers(run, count)
        until_alive(count)
        time.sleep(seconds / 2)  # For the sizes of the requests to settle.
        before = spent()
        first = newest_report(run)
        time.sleep(seconds)
        rates = zip(("requests/s", "driver ms/s", "shard ms/s"), (spent() - before) / seconds, strict=True)
        found |= {f"{count} workers, {name}": value for name, value in rates}
        last = newest_report(run)
        steps, passed = (last[name] - first[name] for name in ("env_steps", "train_seconds"))
        found[f"{count} workers, steps/s"] = steps / passed
    return found
