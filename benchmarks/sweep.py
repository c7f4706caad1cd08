"""Does a sweep of 8 short runs take longer than the same runs by hand, two at a time, plus one start of Ray?

    python benchmarks/sweep.py [--steps N] [--seeds N]

The aim is for two cores. On a larger machine, start it with `taskset -c 0,1`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import APEX

RATES = [0.001, 0.002]
DEADLINE = 170
# It prints the seconds to import Ray, start it and end it, which leaves out Python's start and our imports.
START_RAY = """
import os, pathlib, time
from apex.runtime.private_ray import private_ray
began = time.monotonic()
with private_ray(2, pathlib.Path(os.devnull)):
    pass
print(time.monotonic() - began)
"""


def run(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=DEADLINE)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout


def seconds(commands):
    """For all of them, two at a time."""
    began = time.monotonic()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, commands))
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10_000, help="of each run")
    parser.add_argument("--seeds", type=int, default=4, help="for each of two learning rates")
    options = parser.parse_args()
    seeds = list(range(options.seeds))
    config = ["cartpole", "stop.eval_return=null", f"stop.env_steps={options.steps}"]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        run([*APEX, "train", "cartpole", "stop.env_steps=1100", "--local", "--out", out / "warm"])  # Caches.
        by_hand = seconds(
            [
                *APEX,
                "train",
                *config,
                f"algo.lr={lr}",
                f"seed={seed}",
                "--local",
                "--out",
                out / "hand" / name,
            ]
            for lr in RATES
            for seed in seeds
            for name in [f"{lr}-{seed}"]
        )
        grid = ["--over", f"algo.lr={RATES}", "--over", f"seed={seeds}"]
        sweep = seconds([[*APEX, "sweep", *config, *grid, "--out", out / "sweep"]])
        ray = float(run([sys.executable, "-c", START_RAY]))
        tables = [json.loads(run([*APEX, "compare", out / side, "--json"])) for side in ("hand", "sweep")]
    print(f"{len(RATES) * len(seeds)} runs of {options.steps:,} steps")
    print(f"by hand, two at a time  {by_hand:5.1f} s")
    print(f"one start of Ray        {ray:5.1f} s")
    print(f"apex sweep              {sweep:5.1f} s")
    print(f"ratio                   {sweep / (by_hand + ray):5.2f} (aim: at most 1)")
    print(f"the same scores         {'yes' if tables[0] == tables[1] else 'no'}")


if __name__ == "__main__":
    main()
