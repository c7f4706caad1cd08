"""Does a run on Ray grow once its replay is full?

    python benchmarks/memory.py [--minutes 20] [--preset cartpole] [--capacity 20000]

Sums the anonymous and the shared memory of the driver and its descendants, with each page counted once.
Mapped files, such as torch's libraries, are left out: they would only dilute the growth.
The minutes start when replay has filled. Checkpoints, with replay, are written every 30 s. Linux only.
"""

import argparse
import re
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from live_run import live_run

ROWS, FILLING_SECONDS = 10, 1800
SETTINGS = ["actors.count=2", "replay.shards=2", "checkpoint.replay=true", "checkpoint.every_seconds=30"]
ROLES = ("worker", "shard", "learner", "evaluator")
PARTS = ("driver", *ROLES, "Ray")


def mebibytes(run):
    """By part. Ray's are its own services and its spare processes."""
    driver, *_ = processes = run.processes()
    parts = {driver: "driver"} | {process: role for role in ROLES for process in run.processes(role)}
    found = Counter()
    for process in processes:
        with suppress(FileNotFoundError, ProcessLookupError):
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            sizes = re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", rollup)
            found[parts.get(process, "Ray")] += sum(map(int, sizes)) / 2**10
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--preset", default="cartpole")
    parser.add_argument("--capacity", type=int, default=20_000, help="replay's, in steps")
    options = parser.parse_args()

    totals = []
    with live_run(options.preset, f"replay.capacity={options.capacity}", *SETTINGS) as run:
        # By twice the capacity, every shard has written to all of its memory.
        run.wait_until(
            lambda report: report.get("replay_steps_evicted", 0) > options.capacity, FILLING_SECONDS
        )
        print(f"| Minutes | Steps | {' | '.join(PARTS)} | All, MiB | Growth |\n{'|---' * (len(PARTS) + 4)}|")
        start = time.monotonic()
        for row in range(ROWS + 1):
            minutes = options.minutes * row / ROWS
            run.sleep(max(start + 60 * minutes - time.monotonic(), 0))
            found, steps = mebibytes(run), run.newest()["env_steps"]
            totals.append(found.total())
            cells = " | ".join(f"{n:,.0f}" for n in (steps, *(found[part] for part in PARTS), totals[-1]))
            print(f"| {minutes:.3g} | {cells} | {totals[-1] / totals[0] - 1:+.1%} |", flush=True)
    last, highest = (total / totals[0] - 1 for total in (totals[-1], max(totals)))
    print(f"\ngrowth with a full replay: {last:+.1%} at the end, {highest:+.1%} at the most")


if __name__ == "__main__":
    main()
