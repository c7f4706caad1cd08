"""Runs every core in this process, each call as it is made, so that a run repeats exactly."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import torch

from apex.alarm import alarm
from apex.plan.deadlines import Deadlines
from apex.plan.plan import Plan
from apex_plumbing.process_lock import process_lock
from learner.sharing.group import MeetingPlace


class InlineCore:
    """A core that steps environments has a deadline for being built, and one for each step.

    Args:
        lock: is held during each call. The call's deadline starts once the lock is taken.
    """

    def __init__(
        self,
        build_seconds: float | None = None,
        step_seconds: float | None = None,
        lock: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._lock = lock
        self.core: Any = None
        self._build_seconds = build_seconds
        self._step_seconds = step_seconds

    def placed(self) -> Future[None]:
        return _done(lambda: None)

    def build(self, make: Callable[[], Any]) -> Future[None]:
        limit = alarm(self._build_seconds) if self._build_seconds else nullcontext()
        with self._lock():
            return _done(lambda: setattr(self, "core", make()), limit)

    def call(self, method: str, *args: Any) -> Future[Any]:
        limit = alarm(self._step_seconds, lambda: self.core.turns) if self._step_seconds else nullcontext()
        with self._lock():
            return _done(lambda: getattr(self.core, method)(*args), limit)

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        pair = self.call(method, *args)
        return (pair, None) if pair.exception() else (_done(lambda: pair.result()[0]), pair.result()[1])


class InlineRuntime:
    request_seconds = math.inf  # The clock must not decide what is collected.
    reserves_gpu = False
    logs: str | None = None

    def __init__(self, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._cores: list[InlineCore] = []

    def spawn(self, role: str, index: int) -> InlineCore:
        if role in ("worker", "evaluator"):
            self._cores.append(
                InlineCore(self._deadlines.build(role), self._deadlines.call(role), process_lock)
            )
        else:
            self._cores.append(InlineCore(lock=process_lock))
        return self._cores[-1]

    def end(self, core: Any, gently: bool) -> None:
        self._cores.remove(core)
        # Most cores have nothing to close, and a broken environment may fail to.
        with suppress(Exception), alarm(self._deadlines.call("worker")):
            core.core.close()

    def close(self) -> None:
        for core in list(self._cores):
            self.end(core, gently=True)

    def meeting_place(self) -> MeetingPlace:
        raise NotImplementedError("a plan for local mode has one learner")

    def keep(self, value: Any) -> Any:
        return value

    def fetch(self, kept: Any) -> Future[Any]:
        return _done(lambda: kept)

    def check(self) -> None:
        """There is nothing to check, since the cores live in this process."""

    def is_misplaced(self, core: Any) -> bool:
        return False


@contextmanager
def inline_runtime(plan: Plan) -> Iterator[InlineRuntime]:
    with ExitStack() as closing:
        closing.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(plan.cores.learner.threads)
        closing.callback((runtime := InlineRuntime(plan.deadlines)).close)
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
