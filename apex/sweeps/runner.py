"""The object in each process of a sweep's pool. It trains one run after another, to import torch once."""

import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

from apex.outcome import Interrupted
from apex.sweeps import transfer
from apex.sweeps.folder import SweepFolder
from apex.sweeps.job import Ending, Job, attempt


class Place(NamedTuple):
    """Where a runner is, and whether it has the disk with the sweep's folder."""

    node: str
    pid: int
    shares_disk: bool


class Runner:
    """On a node with the sweep's folder, a run is one call of `run_in_place`.

    On any other node, the pool calls `make_scratch`, then `receive` for each piece of an earlier attempt's
    folder, then `run_in_scratch`, and then `next_piece` until it has the whole folder back.
    """

    def __init__(self, folder: SweepFolder) -> None:
        self._folder = folder

    def place(self) -> Place:
        import ray

        return Place(ray.get_runtime_context().get_node_id(), os.getpid(), self._folder.is_in_reach())

    def run_in_place(self, job: Job) -> Ending:
        return _attempt(job, self._folder.path / job.name)

    def make_scratch(self, name: str) -> str:
        """Choose a folder for the run on this node's own disk, and return it as HOST:PATH."""
        self._scratch = Path(tempfile.mkdtemp(prefix="apex-sweep-"), name)
        return f"{os.uname().nodename}:{self._scratch}"

    def receive(self, piece: transfer.Piece) -> None:
        piece.append_to(self._scratch)

    def run_in_scratch(self, job: Job) -> Ending:
        ending = _attempt(job, self._scratch)
        self._outgoing = transfer.pieces(self._scratch)
        return ending

    def next_piece(self) -> transfer.Piece | None:
        """Return None, and remove the folder, once the pool has had all of it."""
        if (piece := next(self._outgoing, None)) is None:
            shutil.rmtree(self._scratch.parent, ignore_errors=True)
        return piece


def _attempt(job: Job, run: Path) -> Ending:
    """SIGTERM stops the run but not the process, which may still have to send the run folder."""
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return attempt(job, run)
    except Interrupted as stop:
        return Ending("lost", f"{signal.Signals(stop.signal).name} stopped it")
    finally:
        signal.signal(signal.SIGTERM, before)
        gc.collect()  # Free this run's replay before the next run allocates its own.


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted(number)
