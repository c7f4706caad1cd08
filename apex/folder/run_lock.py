"""The lock that lets one process at a time write a run folder.

It is a POSIX record lock, which belongs to the process: the kernel drops it however that ends, and
a child that an environment forks does not inherit it. Such a lock does not hold against its own
process, and is lost when that closes any handle on the file, so this process's locks are also listed here.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from apex_plumbing.posix import require_posix

require_posix()  # Whatever writes a run imports this file.

import fcntl  # noqa: E402

NAME = ".lock"  # A file, since NFS keeps the lock on a folder to one machine.

_held: dict[tuple[int, int, int], IO[bytes]] = {}  # By `_identity`.
_one_at_a_time = threading.RLock()


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Raises BlockingIOError if another writer has the lock."""
    with _one_at_a_time:
        if is_live(run):
            raise BlockingIOError
        file = (run / NAME).open("ab")
        if not _take(fcntl.lockf, file, fcntl.LOCK_EX):
            time.sleep(0.2)  # `apex status` peeks.
            if not _take(fcntl.lockf, file, fcntl.LOCK_EX):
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
    """Take this process's locks again, since copying a run folder from within it lets go of that one's."""
    with _one_at_a_time:
        for file in _held.values():
            _take(fcntl.lockf, file, fcntl.LOCK_EX)


def is_live(run: Path) -> bool:
    with _one_at_a_time, suppress(FileNotFoundError):
        if _identity(run) in _held:
            return True
        with (run / NAME).open("rb") as file:  # The driver of version 0.1 holds the other kind of lock.
            return not all(_take(kind, file, fcntl.LOCK_SH) for kind in (fcntl.lockf, fcntl.flock))
    return False


def _identity(run: Path) -> tuple[int, int, int]:
    status = (run / NAME).stat()
    return os.getpid(), status.st_dev, status.st_ino


def _take(kind: Callable[[IO[bytes], int], object], file: IO[bytes], mode: int) -> bool:
    try:
        kind(file, mode | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):  # POSIX allows either.
        return False
    return True
