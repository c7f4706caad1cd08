"""What SIGINT, SIGTERM and SIGHUP do: the driver stops at its loop's next turn, and all else outlives them.

systemd, Slurm and a machine that shuts down signal every process at once, and the driver's last save needs
Ray, the learner and the shards. So only the driver decides when those end.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from apex.outcome import Interrupted

STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]

# Answers whether this thread's run must stop as it does on SIGTERM, although no signal has reached it.
must_stop: ContextVar[Callable[[], bool] | None] = ContextVar("must_stop", default=None)

_ECHO_SECONDS = 1.0  # systemd and wrapper scripts send a second signal at once, and mean the same stop.
_forking = threading.local()


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yield a check that raises `Interrupted` once a signal has come. A second one raises at once."""
    received: list[int] = []
    first = 0.0
    is_asked = False
    # A sweep passes its signal on to its runs, which may have had their own. It alone can cut a save short.
    is_hosted = signal.getsignal(signal.SIGINT) is _do_nothing

    def check() -> None:
        nonlocal is_asked
        if received:
            raise Interrupted(received[0])
        if (asks := must_stop.get()) and not is_asked:
            is_asked = asks()
        if is_asked:
            raise Interrupted(signal.SIGTERM)

    def handle(number: int, frame: object) -> None:
        nonlocal first
        if not received:
            received.append(number)
            first = time.monotonic()
        elif is_hosted:
            return
        elif time.monotonic() - first > _ECHO_SECONDS or number == received[0] == signal.SIGINT:
            raise Interrupted(received[0], repeated=True)

    with ExitStack() as restoring:
        if threading.current_thread() is threading.main_thread():
            for number in _heeded(STOPPING):
                restoring.callback(signal.signal, number, signal.signal(number, handle))
        yield check


def outlive(numbers: Iterable[signal.Signals]) -> None:
    """Let these signals pass this process by. Its children would inherit a blocked or an ignored one."""
    for number in _heeded(numbers):
        signal.signal(number, _do_nothing)
        signal.siginterrupt(number, False)  # A simulator's native code may not expect a read to be cut short.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


@contextmanager
def blocked_signals() -> Iterator[None]:
    """A program that this thread starts meanwhile never gets them, whatever handlers it installs."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _do_nothing(number: int, frame: object) -> None:
    pass


def _heeded(numbers: Iterable[signal.Signals]) -> list[signal.Signals]:
    """Under nohup, SIGHUP stays ignored."""
    return [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) is not signal.SIG_IGN]


def _before_fork() -> None:
    """A signal for the new child must wait until that has its own handlers."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOPPING)


def _after_fork() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _in_forked_child() -> None:
    """It has this file's handlers, with which an environment could never end a process that it forked."""
    for number in STOPPING:
        if getattr(signal.getsignal(number), "__module__", None) == __name__:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_forked_child)
