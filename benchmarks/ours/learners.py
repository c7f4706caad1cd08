"""What a second learner gains, with a core each, on Atari's network and batches that are in memory."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from time import perf_counter
from typing import NamedTuple

import torch.distributed as dist

from learner.sharing.group import Membership
from learner_speed import WORK, Resident
from synthetic import fed_learner

SPEC, ALGO, BATCH, *_ = WORK["Atari DQN"]


class InFile(NamedTuple):
    """A meeting place for the processes of one machine."""

    path: str

    def own_address(self):
        return "127.0.0.1"

    def store(self):
        return dist.FileStore(self.path, 2)

    def leave(self):
        pass


def _seconds(rank, count, place, start, updates):
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[rank]])
    membership = Membership(rank, count, place) if place else None
    learner = Resident(fed_learner(SPEC, ALGO, membership=membership, batch_size=BATCH, compile=False))
    start.wait(300)
    began = perf_counter()
    learner.train(updates, 0)
    return perf_counter() - began


def samples(seed, count, updates=8):
    """The batches are the same noise on every seed."""
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        context.Manager() as manager,
        ProcessPoolExecutor(count, context) as pool,
    ):
        place = InFile(f"{folder}/store") if count > 1 else None
        start = manager.Barrier(count)
        runs = [pool.submit(_seconds, rank, count, place, start, updates) for rank in range(count)]
        return {"samples/s": BATCH * updates / max(run.result(600) for run in runs)}
