"""Turns SIGINT, SIGTERM and SIGHUP into a stop at the loop's next turn."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from apex.outcome import Interrupted

_STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_ECHO_SECONDS = 1.0  # systemd and wrapper scripts send a second signal at once, and mean the same stop.


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yield a check that raises `Interrupted` once a signal has come. A second one raises at once."""
    received: list[int] = []
    first = 0.0

    def check() -> None:
        if received:
            raise Interrupted(received[0])

    def handle(number: int, frame: object) -> None:
        nonlocal first
        if not received:
            received.append(number)
            first = time.monotonic()
        elif time.monotonic() - first > _ECHO_SECONDS or number == received[0] == signal.SIGINT:
            raise Interrupted(received[0], repeated=True)

    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in _STOPPING:
                if signal.getsignal(number) is signal.SIG_IGN and number.name == "SIGHUP":
                    continue  # Under nohup.
                restoring.callback(signal.signal, number, signal.signal(number, handle))
        yield check
