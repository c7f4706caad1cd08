"""A deadline for code that runs in this process, where no call can be abandoned."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A deadline is counted in rings of a timer. A pause of this process, however long, costs only one ring.
_RINGS = 4


@contextmanager
def alarm(seconds: float, progress: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Raise TimeoutError in the block once `progress()` has stood still for `seconds`, or a little more.

    Only the main thread gets signals, and native code that never returns to Python ignores them.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    seen = progress()
    rings = 0

    def ring(number: int, frame: object) -> None:
        nonlocal seen, rings
        now = progress()
        rings = rings + 1 if now == seen else 0
        seen = now
        if rings > _RINGS:
            raise TimeoutError(f"it gave no answer in {seconds:.3g} s (faults.deadline_seconds)")

    handler = signal.signal(signal.SIGALRM, ring)
    start = time.monotonic()
    users_timer, interval = signal.setitimer(signal.ITIMER_REAL, seconds / _RINGS, seconds / _RINGS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_DFL if handler is None else handler)
        if users_timer:
            left = users_timer - (time.monotonic() - start)
            signal.setitimer(signal.ITIMER_REAL, max(left, 1e-3), interval)
