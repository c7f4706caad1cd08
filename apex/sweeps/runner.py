"""The core of a process in a sweep's pool. It trains one run after another, and so imports only once."""

import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path
from typing import NamedTuple

from apex.outcome import Interrupted
from apex.sweeps import archive
from apex.sweeps.folder import SweepFolder
from apex.sweeps.job import Ending, Job, attempt
from apex_plumbing.sections import ConfigError


class Place(NamedTuple):
    """Where a runner is, and whether it has the disk with the sweep's folder."""

    node: str
    pid: int
    shares_disk: bool


class Runner:
    def __init__(self, folder: SweepFolder) -> None:
        self._folder = folder

    def place(self) -> Place:
        import ray

        return Place(ray.get_runtime_context().get_node_id(), os.getpid(), self._folder.is_in_reach())

    def run_in_place(self, job: Job) -> tuple[Ending, None]:
        return _attempt(job, self._folder.path / job.name), None

    def run_apart(self, job: Job, earlier: bytes | None) -> tuple[Ending, bytes | None]:
        """Train on this node's own disk. The run folder comes and goes as an archive."""
        scratch = Path(tempfile.mkdtemp(prefix="apex-sweep-"))
        run = scratch / job.name
        if earlier is not None:
            archive.unpack(earlier, run, sent={})
        ending = _attempt(job, run)
        try:
            packed = archive.pack(run)
        except ConfigError as error:
            return Ending("failed", f"{error}. It stays on the node {os.uname().nodename}"), None
        shutil.rmtree(scratch)
        return ending, packed


def _attempt(job: Job, run: Path) -> Ending:
    """SIGTERM stops the run and leaves the process, which may still have the run folder to send."""
    before = signal.signal(signal.SIGTERM, _interrupt)
    try:
        return attempt(job, run)
    except Interrupted as stop:
        return Ending("lost", f"{signal.Signals(stop.signal).name} stopped it")
    finally:
        signal.signal(signal.SIGTERM, before)
        gc.collect()  # The next run's replay needs the room of this one's.


def _interrupt(number: int, frame: object) -> None:
    raise Interrupted(number)
