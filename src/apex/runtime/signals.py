"""Turns SIGINT, SIGTERM and SIGHUP into a stop at the loop's next turn."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from apex.outcome import Interrupted

_STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yield a check that raises `Interrupted` once a signal has come. A second one raises at once."""
    received: list[int] = []

    def check() -> None:
        if received:
            raise Interrupted(received[0])

    def handle(number: int, frame: object) -> None:
        if received:
            raise Interrupted(received[0], repeated=True)
        received.append(number)

    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in _STOPPING:
                if signal.getsignal(number) is signal.SIG_IGN and number.name == "SIGHUP":
                    continue  # Under nohup.
                restoring.callback(signal.signal, number, signal.signal(number, handle))
        yield check
