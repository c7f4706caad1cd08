"""Runs every core in this process, each call as it is made, so that a run repeats exactly."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from apex.alarm import alarm
from apex.run.calls import SLOW
from apex.run.plan import Plan


class InlineCore:
    """With a `deadline`, it holds a core that steps environments, each step of which must meet that."""

    def __init__(self, deadline: float | None = None) -> None:
        self.core: Any = None
        self._deadline = deadline

    def placed(self) -> Future[None]:
        return _done(lambda: None)

    def build(self, make: Callable[[], Any]) -> Future[None]:
        limit = alarm(SLOW * self._deadline) if self._deadline else nullcontext()
        return _done(lambda: setattr(self, "core", make()), limit)

    def call(self, method: str, *args: Any) -> Future[Any]:
        limit = alarm(self._deadline, lambda: self.core.turns) if self._deadline else nullcontext()
        return _done(lambda: getattr(self.core, method)(*args), limit)

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        pair = self.call(method, *args)
        return (pair, None) if pair.exception() else (_done(lambda: pair.result()[0]), pair.result()[1])


class InlineRuntime:
    permit_seconds = math.inf  # The clock must not decide what is collected.
    reserves_gpu = False

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._cores: list[InlineCore] = []

    def spawn(self, role: str, index: int) -> InlineCore:
        self._cores.append(InlineCore(self._deadline if role in ("worker", "evaluator") else None))
        return self._cores[-1]

    def end(self, core: Any, gently: bool) -> None:
        self._cores.remove(core)
        # Most cores have nothing to close, and a broken environment may fail to.
        with suppress(Exception), alarm(self._deadline):
            core.core.close()

    def close(self) -> None:
        for core in list(self._cores):
            self.end(core, gently=True)

    def fetch(self, kept: Any) -> Any:
        return kept


@contextmanager
def inline_runtime(plan: Plan) -> Iterator[InlineRuntime]:
    with ExitStack() as closing:
        closing.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(plan.threads)
        closing.callback((runtime := InlineRuntime(plan.worker_deadline)).close)
        yield runtime


def _done(work: Callable[[], Any], limit: AbstractContextManager[None] | None = None) -> Future[Any]:
    future: Future[Any] = Future()
    try:
        with limit or nullcontext():
            result = work()
        future.set_result(result)
    except (Exception, SystemExit) as error:  # An environment may call exit().
        future.set_exception(error)
    return future
