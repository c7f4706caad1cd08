"""The handle for calling a core in a Ray actor. It can be sent to other cores, so that they can call too."""

import copy
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from apex_plumbing.links import Lost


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


def copied(reference: Any) -> Future[Any]:
    """Fetch a deep copy. Ray's own arrays are views, which pin its store and are lost with it."""
    return _future(reference, copy.deepcopy)


def _cause(error: BaseException) -> str:
    """Say in one line why a process was lost, since Ray's own message is a page long."""
    from ray.exceptions import ActorDiedError, ActorUnavailableError, OutOfMemoryError

    text = str(error)
    if isinstance(error, OutOfMemoryError) or "running low on memory" in text:
        return "its process died: Ray ended it, since its node ran out of memory"
    if isinstance(error, ActorUnavailableError):
        return "its process died, or is out of reach"
    if isinstance(error, ActorDiedError) and "creation task" not in text:
        is_node_gone = "its node has died" in text or "node was terminated" in text
        return "its process died with its node" if is_node_gone else "its process died"
    return " ".join(text.split())


def _future(reference: Any, convert: Callable[[Any], Any] = lambda value: value) -> Future[Any]:
    ours: Future[Any] = Future()
    reference.future().add_done_callback(partial(_pass_on, ours, convert))
    return ours


def _pass_on(ours: Future[Any], convert: Callable[[Any], Any], theirs: Future[Any]) -> None:
    if (error := theirs.exception()) is None:
        ours.set_result(convert(theirs.result()))
    else:
        ours.set_exception(Lost(_cause(error)) if is_loss(error) else error)
