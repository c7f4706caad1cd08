"""A deadline for code that runs in this process, where no call can be abandoned."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def alarm(seconds: float, progress: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Raise TimeoutError in the block once `progress()` has stood still for `seconds`, or up to twice that.

    Only the main thread gets signals, and native code that never returns to Python ignores them.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    seen = progress()

    def ring(number: int, frame: object) -> None:
        nonlocal seen
        if seen == (now := progress()):
            raise TimeoutError(f"it gave no answer in {seconds:.3g} s (faults.deadline_seconds)")
        seen = now

    handler, start = signal.signal(signal.SIGALRM, ring), time.monotonic()
    theirs, interval = signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
        if theirs:  # The user's program had a timer of its own.
            signal.setitimer(signal.ITIMER_REAL, max(theirs - (time.monotonic() - start), 1e-3), interval)
