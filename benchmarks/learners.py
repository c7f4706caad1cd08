"""What does a second learner gain, with a core each, on Atari's network and batches that are in memory?

    python benchmarks/learners.py

Keep the machine otherwise idle. "Apart" is two lone learners with half a batch each, which exchange nothing:
the most that these two cores could give.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from statistics import median
from time import perf_counter
from typing import NamedTuple

import torch.distributed as dist

from learner.sharing.group import Membership
from learner_speed import WORK, Resident
from synthetic import fed_learner

TURNS = 3
UPDATES = 8
SPEC, ALGO, BATCH, *_ = WORK["Atari DQN"]
# Each side's processes, and whether they are a group.
SIDES = {"one learner": (1, False), "two learners": (2, True), "two, apart": (2, False)}


class InFile(NamedTuple):
    """A meeting place for the processes of one machine."""

    path: str

    def own_address(self):
        return "127.0.0.1"

    def store(self):
        return dist.FileStore(self.path, 2)

    def leave(self):
        pass


def seconds(rank, count, place, start):
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    membership = Membership(rank, count, place) if place else None
    batch = BATCH if place else BATCH // count
    learner = Resident(fed_learner(SPEC, ALGO, membership=membership, batch_size=batch, compile=False))
    start.wait(300)
    began = perf_counter()
    learner.train(UPDATES, 0)
    return perf_counter() - began


def samples_per_second(count, is_group):
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        context.Manager() as manager,
        ProcessPoolExecutor(count, context) as pool,
    ):
        place = InFile(f"{folder}/store") if is_group else None
        start = manager.Barrier(count)
        runs = [pool.submit(seconds, rank, count, place, start) for rank in range(count)]
        return BATCH * UPDATES / max(run.result(600) for run in runs)


if __name__ == "__main__":
    turns = [{name: samples_per_second(*side) for name, side in SIDES.items()} for _ in range(TURNS)]
    print("| | Samples/s | Over one learner |\n|---|---|---|")
    for name in SIDES:
        rates = [turn[name] for turn in turns]
        gain = median(turn[name] / turn["one learner"] for turn in turns)
        print(f"| {name} | {median(rates):,.0f} ({min(rates):,.0f} to {max(rates):,.0f}) | {gain:.2f} |")
