"""Tells the user, on standard error, of each run of a sweep that starts or ends."""

import sys
from pathlib import Path

from apex.sweeps.folder import can_resume
from apex.sweeps.job import Ending, Job
from apex_plumbing.printable import printable


class Progress:
    """`failures` maps the name of each failed run to the last line of its error."""

    def __init__(self, out: Path, total: int, finished: int) -> None:
        self._out = out
        self._total = total
        self._ended = finished
        self.failures: dict[str, str] = {}

    def say(self, line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)

    def started(self, job: Job, aside: Path | None, shares_disk: bool = True) -> None:
        """`aside` is where the run's earlier folder has been moved."""
        if aside:
            self.say(f"{job.name} has no checkpoint to go on from; what it held is now in {aside}")
        verb = "going on with" if can_resume(self._out / job.name) else "starting"
        where = "" if shares_disk else f", on a node without {self._out}; its folder comes here when it ends"
        self.say(f"{verb} {job.name}{where}")

    def ended(self, job: Job, ending: Ending) -> None:
        self._ended += 1
        self.say(f"[{self._ended}/{self._total}] {job.name} {ending.status}: {ending.text}")
        if ending.status == "failed":
            self.failures[job.name] = ending.text.strip().rpartition("\n")[2]
