"""A core inside a Ray actor, and the handle that reaches it. Every actor imports this file."""

import gc
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


class Host:
    """Builds its core in a call, not in the constructor, so that errors and deadlines apply."""

    def __init__(self, path: list[str], niceness: int) -> None:
        # Ray puts the working folder first, where a user's learner.py would hide our package.
        sys.path[:] = path + [entry for entry in sys.path if entry not in path]
        if niceness and hasattr(os, "nice"):
            os.nice(niceness)
        self._core: Any = None
        gc.disable()  # Imports make much that lives for ever, and scanning it is a fifth of their time.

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

    def call(self, method: str, *args: Any) -> Future[Any]:
        future: Future[Any] = self.actor.call.remote(method, *args).future()
        return future

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        reply, kept = self.actor.call.options(num_returns=2).remote(method, *args)
        return reply.future(), kept
