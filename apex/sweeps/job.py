"""One run of a sweep, and an attempt to train it to its end in this process."""

import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from apex.config.schema import Config
from apex.config.secret_settings import secret_settings
from apex.outcome import RunError
from apex.plan.deadlines import Deadlines
from apex.run.train import resume, train
from apex.sweeps.folder import can_resume
from apex.sweeps.fresh_modules import fresh_modules
from apex_plumbing.redaction import redacted
from apex_plumbing.sections import ConfigError


@dataclass(frozen=True)
class Job:
    """A run and what it needs. With no `workers` processes, it is in local mode. `memory` is in bytes."""

    name: str
    config: Config
    workers: int
    cpus: int
    memory: int
    deadlines: Deadlines


@dataclass(frozen=True)
class Ending:
    """How an attempt ended. `lost` is for one that something outside the run cut short."""

    status: Literal["finished", "failed", "lost"]
    text: str


def attempt(job: Job, folder: Path) -> Ending:
    """Go on from the folder's checkpoint, or start the run if the folder is empty."""
    local = not job.workers
    try:
        with fresh_modules(job.config), _logged(folder):
            if can_resume(folder):
                result = resume(folder, secret_settings(job.config), local=local)
            else:
                result = train(job.config, out=folder, local=local)
    except (ConfigError, RunError) as error:
        return Ending("failed", redacted(str(error)))
    except Exception:  # Whatever it is, the other runs go on.
        return Ending("failed", redacted(traceback.format_exc()))
    work = f"{result.env_steps:,} steps" if result.env_steps else f"{result.updates:,} updates"
    return Ending("finished", f"{result.reason}, {work} in {result.seconds:.1f} s")


@contextmanager
def _logged(folder: Path) -> Iterator[None]:
    """Add the run's standard error to `run.log`, but only at the end: a new run needs an empty folder."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as shown:
        try:
            with redirect_stderr(shown):
                yield
        finally:
            with suppress(OSError), (folder / "run.log").open("a", encoding="utf-8") as log:
                shown.seek(0)
                log.writelines(map(redacted, shown))
