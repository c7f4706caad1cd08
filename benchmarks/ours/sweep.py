"""A sweep of short runs, beside the same runs by hand. On more than two cores, use `taskset -c 0,1`."""

import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from apex.runtime.private_ray import private_ray
from ours.runs import command

RATES = [0.001, 0.002]


def seconds(seed, steps=10_000, runs_of_a_rate=4):
    seeds = list(range(seed, seed + runs_of_a_rate))
    settings = {"stop.eval_return": None, "stop.env_steps": steps}
    with tempfile.TemporaryDirectory() as folder:

        def local(name, more):
            return [*command("train", "cartpole", settings | more), "--local", "--out", Path(folder, name)]

        _two_at_a_time([local("warm", {"stop.env_steps": 1100})])  # This fills the caches.
        by_hand = [local(f"{lr}-{each}", {"algo.lr": lr, "seed": each}) for lr in RATES for each in seeds]
        grid = ["--over", f"algo.lr={RATES}", "--over", f"seed={seeds}", "--out", Path(folder, "sweep")]
        found = {
            "by hand": _two_at_a_time(by_hand),
            "apex sweep": _two_at_a_time([[*command("sweep", "cartpole", settings), *grid]]),
        }
    began = time.monotonic()
    with private_ray(2, Path(os.devnull)):
        pass
    return found | {"to import, start and end Ray": time.monotonic() - began}


def _two_at_a_time(commands):
    began = time.monotonic()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(partial(subprocess.run, check=True), commands))
    return time.monotonic() - began
