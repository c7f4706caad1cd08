"""Runs the seeded fault schedules of tests/simulation.py, many more than `pytest` does.

    python benchmarks/simulations.py [--first 0] [--count 5000] [--seconds 100]

Each schedule's result is a line of benchmarks/out/simulations.jsonl, so the same command goes on where it
stopped. Delete that file to start again. A seed that broke a rule is shown with `--seed N`.
"""

import argparse
import json
import math
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import torch

from harness import HERE, OUT

sys.path.insert(0, str(HERE.parent / "tests"))
sys.path.insert(0, str(HERE.parent / "tests/environments"))

from simulated_runtime import Hung
from simulation import simulate

RESULTS = OUT / "simulations.jsonl"
MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None


def results():
    return [json.loads(line) for line in RESULTS.read_text().splitlines()] if RESULTS.exists() else []


def run(seed):
    with tempfile.TemporaryDirectory(dir=MEMORY) as folder:
        return simulate(seed, folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    parser.add_argument("--seed", type=int, help="run this schedule alone, and record nothing")
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    if options.seed is not None:
        print(dict(run(options.seed)))
        return

    OUT.mkdir(exist_ok=True)
    done = {result["seed"] for result in results()}
    end = time.monotonic() + options.seconds
    for seed in range(options.first, options.first + options.count):
        if time.monotonic() > end:
            break
        if seed not in done:
            try:
                result = {"seed": seed, "story": run(seed)}
            except (Exception, Hung) as error:
                result = {"seed": seed, "broke": repr(error)[:200]}
            with RESULTS.open("a") as lines:
                print(json.dumps(result), file=lines)

    found = results()
    broken = [result for result in found if "broke" in result]
    print(dict(sum((Counter(result.get("story")) for result in found), Counter())))
    for result in broken[:20]:
        print(f"seed {result['seed']}: {result['broke']}")
    print(f"{len(found):,} schedules, of which {len(broken)} broke a rule")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
