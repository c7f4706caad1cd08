"""Runs every core in this process, each call as it is made, so that a run repeats exactly."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch


class InlineCore:
    def __init__(self) -> None:
        self.core: Any = None

    def placed(self) -> Future[None]:
        return _done(lambda: None)

    def build(self, make: Callable[[], Any]) -> Future[None]:
        return _done(lambda: setattr(self, "core", make()))

    def call(self, method: str, *args: Any) -> Future[Any]:
        return _done(lambda: getattr(self.core, method)(*args))

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        pair = self.call(method, *args)
        return (pair, None) if pair.exception() else (_done(lambda: pair.result()[0]), pair.result()[1])


class InlineRuntime:
    permit_seconds = math.inf  # The clock must not decide what is collected.

    def __init__(self) -> None:
        self._cores: list[InlineCore] = []

    def spawn(self, role: str, index: int) -> InlineCore:
        self._cores.append(InlineCore())
        return self._cores[-1]

    def end(self, core: Any, gently: bool) -> None:
        self._cores.remove(core)
        with suppress(Exception):  # Most cores have nothing to close, and a broken environment may fail to.
            core.core.close()

    def close(self) -> None:
        for core in list(self._cores):
            self.end(core, gently=True)

    def fetch(self, kept: Any) -> Any:
        return kept


@contextmanager
def inline_runtime(threads: int) -> Iterator[InlineRuntime]:
    with ExitStack() as closing:
        closing.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        closing.callback((runtime := InlineRuntime()).close)
        yield runtime


def _done(work: Callable[[], Any]) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        future.set_result(work())
    except (Exception, SystemExit) as error:  # An environment may call exit().
        future.set_exception(error)
    return future
