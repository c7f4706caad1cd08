"""Who may write a run folder, and how others talk to them. This loads nothing heavy."""

import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from apex.folder import run_lock
from apex.folder.files import publish
from apex.folder.run_lock import is_live
from apex_plumbing.printable import shell_word
from apex_plumbing.sections import ConfigError

FORMAT = 2  # In summary.json.
_RUNS = Path("runs")
_REQUEST = "scale.request"
_ANSWER = "scale.answer"
_ANSWER_SECONDS = 60.0


@contextmanager
def folder_for(out: str | os.PathLike[str] | None, task: str) -> Iterator[Path]:
    """`out`, or else a new folder under runs/ that no other run can take, and that goes if it stays empty."""
    if out is not None:
        yield Path(out)
        return
    made = [] if _RUNS.exists() else [_RUNS.absolute()]
    name = re.sub(r"[^\w.-]+", "-", task.rpartition(":")[2])[:100]
    folder = _new_folder(f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
    made.insert(0, folder.absolute())
    try:
        yield folder
    finally:
        with suppress(OSError):  # It holds a run.
            for path in made:
                path.rmdir()


@contextmanager
def claimed(out: Path, *, new: bool) -> Iterator[None]:
    """Be the folder's one writer."""
    busy = f"another process is writing {out}; a run never overwrites, so stop that one first"
    with ExitStack() as closing:
        try:
            out.mkdir(parents=True, exist_ok=True)
            if new and set(os.listdir(out)) - {run_lock.NAME}:
                used = f"{out} is not empty; a run never overwrites, so name another, or use `apex resume`"
                raise ConfigError(busy if is_live(out) else used)
            closing.enter_context(run_lock.locked(out))
        except BlockingIOError:
            raise ConfigError(busy) from None
        except FileExistsError:
            raise ConfigError(
                f"{out} exists and is no folder; a run never overwrites, so name another"
            ) from None
        except OSError as error:
            raise ConfigError(f"cannot write or lock the run folder {out}: {error.strerror}") from None
        for name in _REQUEST, _ANSWER:
            (out / name).unlink(missing_ok=True)
        yield


def read_summary(run: Path) -> dict[str, Any]:
    try:
        summary = dict(json.loads((run / "summary.json").read_bytes()))
        version = int(summary["format"])
    except (FileNotFoundError, NotADirectoryError) as error:
        raise ConfigError(f"{run} is not a run folder: it has no summary.json") from error
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{run / 'summary.json'} is damaged: {error!r}") from error
    if version > FORMAT:
        raise ConfigError(
            f"{run} has format {version}, newer than the {FORMAT} that this apex-rl reads: upgrade it"
        )
    return summary


def is_of_format_1(run: Path) -> bool:
    """A loss of power can take the summary. That run counts too: migrating a newer one is harmless."""
    with suppress(ConfigError):
        return bool(read_summary(run)["format"] == 1)
    return (run / "checkpoints").is_dir()


def is_finished(run: Path) -> bool:
    with suppress(ConfigError):
        return read_summary(run).get("status") == "finished"
    return False


def check_resumable(run: Path) -> None:
    """A loss of power can take the summary, which a resume needs only for its format."""
    try:
        read_summary(run)
    except ConfigError as error:
        if error.__cause__ is None or not (run / "checkpoints" / "latest").is_dir():
            raise


def ask_for_workers(run: Path, count: int) -> None:
    """Leave a request for the run's driver, and wait for its answer."""
    read_summary(run)
    if is_live(run):
        (run / _ANSWER).unlink(missing_ok=True)
        publish(run / _REQUEST, str(count).encode())
    deadline = time.monotonic() + _ANSWER_SECONDS
    while not (run / _ANSWER).exists():
        if not is_live(run):
            (run / _REQUEST).unlink(missing_ok=True)
            raise ConfigError(
                f"{run} is not running; `apex resume {shell_word(run)} actors.count={count}` goes on with it"
            )
        if time.monotonic() > deadline:
            raise ConfigError(f"{run} did not answer in {_ANSWER_SECONDS:g} s; the request stays for it")
        time.sleep(0.1)
    refusal = (run / _ANSWER).read_text("utf-8")
    (run / _ANSWER).unlink()
    if refusal:
        raise ConfigError(refusal)


def take_request(run: Path, most: int) -> int | None:
    """The number of workers that `apex scale` asks for, if it does and that can be."""
    try:
        text = (run / _REQUEST).read_text("utf-8", "replace")
    except FileNotFoundError:
        return None
    (run / _REQUEST).unlink(missing_ok=True)
    is_good = text.isdecimal() and 1 <= int(text) <= most
    refusal = f"actors.count should be from 1 to {most} here"
    if not most:
        refusal = "an offline run has no workers; stop it, and give actors.count to `apex resume`"
    publish(run / _ANSWER, b"" if is_good else refusal.encode())
    return int(text) if is_good else None


def _new_folder(name: str) -> Path:
    for number in itertools.count(1):
        folder = _RUNS / (name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            is_taken = os.path.lexists(folder)
            is_gone = isinstance(error, FileNotFoundError) and number == 1  # A refused run removed runs/.
            if not (is_taken or is_gone):
                raise ConfigError(f"cannot make the run folder {folder}: {error.strerror}") from None
    return folder
