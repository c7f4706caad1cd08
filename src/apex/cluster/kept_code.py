"""The user's code that a run shipped, kept in its folder so that it can be resumed from anywhere."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from apex.cluster import shipping
from apex.folder.files import publish
from apex.runtime.ray_internals import JOB_VARIABLE

FOLDER = "modules"


def keep(run: Path, settings: Any) -> None:
    """Copy what plain config data needs, as it is now, over any earlier copy."""
    for name, source in shipping.shippable_files(settings).items():
        copy = run / FOLDER / name
        if source.resolve() != copy.resolve():
            copy.parent.mkdir(parents=True, exist_ok=True)
            publish(copy, source.read_bytes(), durable=True)
            shutil.copymode(source, copy)


@contextmanager
def importable(run: Path) -> Iterator[None]:
    """Offer a run's kept modules, last, so that the user's own copy wins wherever there is one."""
    kept = run.absolute() / FOLDER
    with ExitStack() as closing:
        if kept.is_dir():
            if job_has_folder() and run.is_absolute() and _has_more(kept, Path.cwd()):
                closing.enter_context(_in_completed_job_folder(kept))
                kept = Path.cwd()
            sys.path.append(str(kept))
            closing.callback(sys.path.remove, str(kept))
        yield


def job_has_folder() -> bool:
    """Whether this process is a Ray job that came with a working folder, which every node then has."""
    return bool((_job().get("runtime_env") or {}).get("working_dir"))


@contextmanager
def _in_completed_job_folder(kept: Path) -> Iterator[None]:
    """Work in a folder that has the job's files and the kept ones, and go on as if the job had none."""
    job = _job()
    del job["runtime_env"]["working_dir"]
    with tempfile.TemporaryDirectory() as folder:  # Ray shares the job's own between jobs.
        for source in kept, Path.cwd():
            shutil.copytree(source, folder, dirs_exist_ok=True)
        with chdir(folder), mock.patch.dict(os.environ, {JOB_VARIABLE: json.dumps(job)}):
            yield


def _has_more(kept: Path, folder: Path) -> bool:
    files = (path for path in kept.rglob("*") if "__pycache__" not in path.relative_to(kept).parts)
    return not all((folder / path.relative_to(kept)).exists() for path in files)


def _job() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(JOB_VARIABLE, "{}")))
