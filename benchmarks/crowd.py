"""What do very many workers cost the driver? See sides/ours_crowd.py for what is simulated.

python benchmarks/crowd.py [--workers 2000] [--seeds 0 1 2] [--cases 0 1 2 3]

Read the warning under "Scale" in docs/benchmarks.md before you run the whole set.
"""

import argparse
from statistics import median

from harness import side

# Each worker's steps a second, and the replay ratio.
CASES = {
    "Atari's speed, ratio off": (1000, None),
    "CartPole's speed, ratio off": (40_000, None),
    "20 ms a step, ratio 0.5": (50, 0.5),
    "20 ms a step, ratio 8": (50, 8),
}


def row(case, workers, seeds):
    runs = [side("ours_crowd", "measure", *CASES[case], workers, seed) for seed in seeds]
    cores, permits, used = ([run[name] for run in runs] for name in ("cores", "permits", "used"))
    spread = f"{median(cores):.2f} ({min(cores):.2f} to {max(cores):.2f})"
    return f"| {case} | {spread} | {median(permits):,.0f} | {median(used):.0%} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workers", type=int, default=2000)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cases", nargs="+", type=int, default=range(len(CASES)), help="by place, from 0")
    given = parser.parse_args()
    print("| Workers | The driver's cores | Permits a second | Of the possible steps |\n|---|---|---|---|")
    for place in given.cases:
        print(row(list(CASES)[place], given.workers, given.seeds), flush=True)
