"""The one clock of a run. Every deadline and every wait goes through it, so a test can replace it."""

import threading
import time

TICK = 0.1  # Seconds between two readings by anyone who waits.
_LONGEST_GAP = 0.25

_readings = threading.local()


def now() -> float:
    """Seconds of real time, for reports and `stop.seconds`."""
    return time.monotonic()


def awake() -> float:
    """Seconds in which this thread was running, for deadlines.

    A thread that waits reads this at every `TICK`. A longer gap means that the thread itself was stopped or
    busy, so the gap must not count against the process that it waits for.
    """
    moment = now()
    before, total = getattr(_readings, "last", (moment, 0.0))
    total += min(max(moment - before, 0.0), _LONGEST_GAP)
    _readings.last = moment, total
    return total


def wait(event: threading.Event, seconds: float) -> None:
    event.wait(seconds)
