"""The calls in flight, each with a deadline."""

import queue
import time
import traceback
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from apex.run.outcome import RunError


class Calls:
    """Costs the same for each call, however many are in flight."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._open: OrderedDict[Future[Any], tuple[str, float, Callable[[Any], None]]] = OrderedDict()
        self._done: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()  # Never more than `_open`.

    def watch(self, who: str, call: Future[Any], then: Callable[[Any], None]) -> None:
        self._open[call] = (who, time.monotonic(), then)
        call.add_done_callback(self._done.put)

    def settle(self, seconds: float) -> None:
        """Wait up to `seconds` for a reply, then handle all that have come, in their order."""
        try:
            self._handle(self._done.get(timeout=seconds))
            while True:
                self._handle(self._done.get_nowait())
        except queue.Empty:
            pass
        for who, since, _ in self._open.values():
            if time.monotonic() - since > self._deadline:
                raise RunError(f"{who} gave no answer in {self._deadline:g} s (faults.deadline_seconds)")
            break  # The others are younger.

    def _handle(self, call: Future[Any]) -> None:
        who, _, then = self._open.pop(call)
        if (error := call.exception()) is not None:
            cause = getattr(error, "traceback_str", None) or "".join(traceback.format_exception(error))
            raise RunError(f"{who} failed:\n{cause.strip()}") from error
        then(call.result())
