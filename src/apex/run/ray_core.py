"""A core inside a Ray actor, and the handle that reaches it. Every actor imports this file."""

import gc
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from replay_service.messages import Lost


class Host:
    """Builds its core in a call, not in the constructor, so that errors and deadlines apply."""

    def __init__(self, path: list[str], niceness: int) -> None:
        # Ray puts the working folder first, where a user's learner.py would hide our package.
        sys.path[:] = path + [entry for entry in sys.path if entry not in path]
        if niceness and hasattr(os, "nice"):
            os.nice(niceness)
        self._core: Any = None
        gc.disable()  # Imports make much that lives for ever, and scanning it is a fifth of their time.

    def placed(self) -> None:
        pass

    def build(self, make: Callable[[], Any]) -> None:
        self._core = make()
        gc.freeze()
        gc.enable()

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._core, method)(*args)

    def close(self) -> None:
        if hasattr(self._core, "close"):
            self._core.close()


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
