"""What the loop needs from the place where its cores live."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from replay_service.messages import Handle


class Core(Handle, Protocol):
    """A worker, a shard, the learner or the evaluator. Its calls run one at a time, in order."""

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        """Call a method that returns a pair, and leave the second value where it is.

        That value comes as a reference, to pass to other calls or to `Runtime.fetch`.
        """


class Runtime(Protocol):
    name: str
    permit_seconds: float  # When a worker returns early, so that a slow one still reports.

    def spawn(self, role: str, make: Callable[[], Any]) -> tuple[Core, Future[None]]:
        """Start a core. The future says when it is built."""

    def fetch(self, kept: Any) -> Any: ...
