"""The handle that reaches a core in a Ray actor. It travels to the cores that call that one."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from replay_service.messages import Lost


class RayCore:
    def __init__(self, actor: Any) -> None:
        self.actor = actor

    def placed(self) -> Future[None]:
        return _future(self.actor.placed.remote())

    def build(self, make: Callable[[], Any]) -> Future[None]:
        return _future(self.actor.build.remote(make))

    def call(self, method: str, *args: Any) -> Future[Any]:
        return _future(self.actor.call.remote(method, *args))

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        reply, kept = self.actor.call.options(num_returns=2).remote(method, *args)
        return _future(reply), kept


def is_loss(error: BaseException) -> bool:
    """Whether Ray reports a process or an object as gone, rather than an error in a core's code."""
    from ray.exceptions import RayError, RayTaskError

    return isinstance(error.cause if isinstance(error, RayTaskError) else error, RayError)


def _future(reference: Any) -> Future[Any]:
    ours: Future[Any] = Future()
    reference.future().add_done_callback(partial(_pass_on, ours))
    return ours


def _pass_on(ours: Future[Any], theirs: Future[Any]) -> None:
    if (error := theirs.exception()) is None:
        ours.set_result(theirs.result())
    else:
        ours.set_exception(Lost(str(error)) if is_loss(error) else error)
