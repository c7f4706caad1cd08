"""Who may write a run folder, and how others talk to them. This loads nothing heavy."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from apex.files import publish
from replay_service.settings import ConfigError

FORMAT = 1  # In summary.json.
_LOCK = ".lock"  # A file, since NFS keeps the lock on a folder to one machine.
_REQUEST, _ANSWER = "scale.request", "scale.answer"
_ANSWER_SECONDS = 60.0


@contextmanager
def claimed(out: Path, *, new: bool) -> Iterator[None]:
    """Hold the folder's lock. The kernel drops it however this process ends, so none is ever stale."""
    busy = f"another process is writing {out}; a run never overwrites, so stop that one first"
    with ExitStack() as closing:
        try:
            out.mkdir(parents=True, exist_ok=True)
            if new and set(os.listdir(out)) - {_LOCK}:
                used = f"{out} is not empty; a run never overwrites, so name another, or use `apex resume`"
                raise ConfigError(busy if is_live(out) else used)
            lock = closing.enter_context((out / _LOCK).open("ab"))
            if not any(_locked(lock, fcntl.LOCK_EX, pause) for pause in (0, 0.2)):  # `apex status` peeks.
                raise ConfigError(busy)
        except FileExistsError:
            raise ConfigError(
                f"{out} exists and is no folder; a run never overwrites, so name another"
            ) from None
        except OSError as error:
            raise ConfigError(f"cannot write or lock the run folder {out}: {error.strerror}") from None
        for name in _REQUEST, _ANSWER:
            (out / name).unlink(missing_ok=True)
        yield


def is_live(run: Path) -> bool:
    with suppress(FileNotFoundError), (run / _LOCK).open("rb") as lock:
        return not _locked(lock, fcntl.LOCK_SH)
    return False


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
                f"{run} is not running; `apex resume {run} actors.count={count}` goes on with it"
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
    publish(run / _ANSWER, b"" if is_good else f"actors.count should be from 1 to {most} here".encode())
    return int(text) if is_good else None


def _locked(file: IO[bytes], kind: int, pause: float = 0) -> bool:
    time.sleep(pause)
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
