"""The lock that lets one process at a time write a run folder.

It is a POSIX record lock, which belongs to the process: the kernel drops it however the process ends, and
a child that an environment forks does not inherit it. Such a lock never blocks its own process, which loses
it by closing any handle on the file. So this module also keeps a list of the locks that this process holds.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from apex_plumbing.posix import require_posix

require_posix()  # Everything that writes a run imports this file, so the check covers them all.

import fcntl  # noqa: E402

NAME = ".lock"  # The lock is on a file, since on NFS other machines would not see a lock on the folder.

_held: dict[tuple[int, int, int], IO[bytes]] = {}  # The open lock files, by `_identity`.
_one_at_a_time = threading.RLock()


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Raises BlockingIOError if another writer has the lock."""
    with _one_at_a_time:
        if is_live(run):
            raise BlockingIOError
        file = (run / NAME).open("ab")
        if not _take(file, fcntl.LOCK_EX):
            time.sleep(0.2)  # `apex status` takes the lock for a moment, to see whether it is free.
            if not _take(file, fcntl.LOCK_EX):
                file.close()
                raise BlockingIOError
        identity = _identity(run)
        _held[identity] = file
    try:
        yield
    finally:
        with _one_at_a_time:
            _held.pop(identity).close()


def renew() -> None:
    """Take this process's locks again, since a callback that copies the run folder releases its lock."""
    with _one_at_a_time:
        for file in _held.values():
            _take(file, fcntl.LOCK_EX)


def is_live(run: Path) -> bool:
    with _one_at_a_time, suppress(FileNotFoundError):
        if _identity(run) in _held:
            return True
        with (run / NAME).open("rb") as file:
            return not _take(file, fcntl.LOCK_SH)
    return False


def _identity(run: Path) -> tuple[int, int, int]:
    status = (run / NAME).stat()
    return os.getpid(), status.st_dev, status.st_ino


def _take(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.lockf(file, mode | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # POSIX allows either.
        return False
    return True
