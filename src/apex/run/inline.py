"""Runs every core in this process, each call as it is made, so that a run repeats exactly."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


class InlineCore:
    def __init__(self) -> None:
        self.core: Any = None

    def call(self, method: str, *args: Any) -> Future[Any]:
        return _done(lambda: getattr(self.core, method)(*args))

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        pair = self.call(method, *args)
        return (pair, None) if pair.exception() else (_done(lambda: pair.result()[0]), pair.result()[1])


class InlineRuntime:
    name = "one process"
    permit_seconds = math.inf  # The clock must not decide what is collected.

    def __init__(self, closing: ExitStack) -> None:
        self._closing = closing

    def spawn(self, role: str, make: Callable[[], Any]) -> tuple[InlineCore, Future[None]]:
        handle = InlineCore()

        def build() -> None:
            handle.core = make()
            if hasattr(handle.core, "close"):
                self._closing.callback(handle.core.close)

        return handle, _done(build)

    def fetch(self, kept: Any) -> Any:
        return kept


@contextmanager
def inline_runtime(threads: int) -> Iterator[InlineRuntime]:
    with ExitStack() as closing:
        closing.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        yield InlineRuntime(closing)


def _done(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(work())
    except (Exception, SystemExit) as error:  # An environment may call exit().
        future.set_exception(error)
    return future
