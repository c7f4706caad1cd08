"""The user's code that a run shipped, kept in its folder so that it can be resumed from anywhere."""

import importlib
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from apex.cluster import shipping
from apex.config import yaml_text
from apex.folder.checkpoint_paths import MANIFEST
from apex.folder.files import publish
from apex.runtime.ray_internals import JOB_VARIABLE
from apex_plumbing import temporary
from apex_plumbing.sections import ConfigError

FOLDER = "modules"

# A temporary copy for each run's kept folder. It lasts as long as the process, like the modules in it.
_copies: dict[Path, tempfile.TemporaryDirectory[str]] = {}


def keep(run: Path, settings: Any) -> None:
    """Copy the files that these settings need into the run folder, over any earlier copy."""
    for name, source in shipping.shippable_files(settings).items():
        copy = run / FOLDER / name
        if source.resolve() != copy.resolve():
            copy.parent.mkdir(parents=True, exist_ok=True)
            publish(copy, source.read_bytes(), durable=True)
            shutil.copymode(source, copy)


@contextmanager
def importable(run: Path) -> Iterator[None]:
    """Put the kept modules that a run's config needs last on the import path, so the user's own copy wins.

    The folder itself never goes on the path. Libraries try many optional imports, and any file of such a
    name in it would run, in this process and in each that takes over its path.
    """
    kept = run.absolute() / FOLDER
    with ExitStack() as closing:
        if kept.is_dir() and (needed := _copy_of_needed(kept)):
            if job_has_folder() and run.is_absolute():
                closing.enter_context(_in_completed_job_folder(needed))
                needed = Path.cwd()
            sys.path.append(str(needed))
            closing.callback(sys.path.remove, str(needed))
        yield


def job_has_folder() -> bool:
    """Whether this process is a Ray job that came with a working folder, which every node then has."""
    return bool((_job().get("runtime_env") or {}).get("working_dir"))


@contextmanager
def _in_completed_job_folder(kept: Path) -> Iterator[None]:
    """Work in a folder that has the job's files and the kept ones, and go on as if the job had none."""
    job = _job()
    del job["runtime_env"]["working_dir"]
    with tempfile.TemporaryDirectory() as folder:  # Ray may share the job's own folder with other jobs.
        for source in kept, Path.cwd():
            shutil.copytree(source, folder, dirs_exist_ok=True)
        with chdir(folder), temporary.environment_variables({JOB_VARIABLE: json.dumps(job)}):
            yield


def _copy_of_needed(kept: Path) -> Path | None:
    """A folder with the kept files that the run needs and that are nowhere else, if there are any."""
    importlib.invalidate_caches()
    needed = shipping.needed_files(_stored_settings(kept.parent), kept)
    files = {name: source for name, source in needed.items() if source.is_relative_to(kept)}
    if files and kept not in _copies:
        _copies[kept] = tempfile.TemporaryDirectory(prefix="apex-modules-")
    if kept not in _copies:
        return None
    folder = Path(_copies[kept].name)
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        publish(folder / name, source.read_bytes())
        shutil.copymode(source, folder / name)
    return folder


def _stored_settings(run: Path) -> list[Any]:
    """Read the settings as plain data, since validating would import modules. Others report any damage."""
    found: list[Any] = []
    with suppress(ConfigError, OSError):
        found.append(yaml_text.read_file(run / "config.yaml"))
    for path in run.glob(f"checkpoints/*/{MANIFEST}"):
        with suppress(ConfigError, OSError, ValueError, TypeError, AttributeError):
            manifest = json.loads(path.read_bytes())
            found += [manifest.get(part) for part in ("roster", "algo", "agents", "eval")]
            texts = (
                manifest.get("env"),
                manifest.get("eval_env"),
                (manifest.get("training") or {}).get("config"),
            )
            found += [yaml_text.parse(text, str(path)) for text in texts if text]
    return found


def _job() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(JOB_VARIABLE, "{}")))
