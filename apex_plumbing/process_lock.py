"""Keeps runs in threads apart: a process has one working folder, and one of each global generator."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_WAIT = 3600.0  # Seconds.
_lock = threading.RLock()


@contextmanager
def process_lock() -> Iterator[None]:
    """Hold it while code runs that reads or changes such state."""
    if not _lock.acquire(timeout=_LONGEST_WAIT):
        raise TimeoutError(f"a run in another thread has not finished a call in {_LONGEST_WAIT:.0f} s")
    try:
        yield
    finally:
        _lock.release()
