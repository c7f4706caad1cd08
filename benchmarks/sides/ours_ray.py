"""What a shard and the loop cost on Ray."""

import itertools
import sys
import tempfile
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from apex.run.work import Work
from work import rate

import apex
from apex.folder.report_file import newest_report
from apex.folder.run_folder import ask_for_workers
from apex.runtime.private_ray import private_ray
from apex.runtime.ray_core import RayCore
from apex.runtime.ray_host import Host
from learner.algorithms.dqn import DQNSettings
from replay_service.data.layout import Layout
from replay_service.data.views import Views
from replay_service.messages import Feedback
from synthetic import DISCRETE, EPISODE, episode, filled_shard


def shard(count, seconds):
    """Steps of vectors a second that one shard serves, with two calls in flight, and that it takes in."""
    layout, rng = Layout(Views(DISCRETE), DQNSettings().window()), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder, private_ray(1, Path(folder, "ray.log")):
        import ray

        core = RayCore(ray.remote(Host).remote(sys.path, 0))
        core.build(partial(filled_shard, layout, 50_000)).result(600)
        calls = deque(core.call("sample", [(count,)], {}) for _ in range(2))

        def turn():
            (sample,) = calls.popleft().result(60)
            calls.append(core.call("sample", [(count,)], {0: Feedback(sample.keys, rng.random(count), 0)}))

        served, chunk = count * rate(turn, seconds), episode(layout, rng)
        added = EPISODE * rate(lambda: core.call("add", 0, chunk).result(60), seconds / 2)
    return {"served": served, "added": added}


def scale(counts, seconds):
    """For each count of sleeping workers: calls and steps a second, and the driver's and shard's CPU."""
    collect, calls = Work._collect, itertools.count()
    Work._collect = lambda *args: (next(calls), collect(*args))
    settings = {"env.id": "ours:Noise-v0", "env.kwargs.seconds": 0.05, "algo.n_step": 1, "eval.episodes": 0}
    settings |= {"actors.count": counts[0], "replay.samples_per_insert": 0.1, "stop.seconds": 900}
    settings |= {"algo.name": "dqn", "learner.compile": False}
    with tempfile.TemporaryDirectory() as run, ThreadPoolExecutor(1) as beside:
        watching = beside.submit(_watch, Path(run), counts, seconds, calls)
        watching.add_done_callback(lambda _: psutil.Process().terminate())
        with suppress(KeyboardInterrupt):
            apex.train(None, settings, out=run, quiet=True)
        return watching.result(60)


def _watch(run, counts, seconds, calls):
    def until_alive(count):
        for _ in range(600):
            report = newest_report(run)
            if report and report["actors_alive"] == count:
                return
            time.sleep(0.5)
        raise TimeoutError(f"{count} workers did not start")

    until_alive(counts[0])
    driver, found = psutil.Process(), {}
    hosts = [child for child in driver.children(recursive=True) if "ray::Host" in " ".join(child.cmdline())]
    (shard,) = [host for host in hosts if not any("libtorch" in part.path for part in host.memory_maps())]

    def spent():
        return np.array([next(calls), *(1000 * sum(proc.cpu_times()[:2]) for proc in (driver, shard))])

    for count in counts:
        ask_for_workers(run, count)
        until_alive(count)
        time.sleep(10)
        before = spent()
        first = newest_report(run)
        time.sleep(seconds)
        rates = zip(("calls/s", "driver ms/s", "shard ms/s"), (spent() - before) / seconds, strict=True)
        found |= {f"{count} workers, {name}": value for name, value in rates}
        last = newest_report(run)
        steps, passed = (last[name] - first[name] for name in ("env_steps", "train_seconds"))
        found[f"{count} workers, steps/s"] = steps / passed
    return found
