"""What the loop needs from the place where its cores live."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from apex_plumbing.links import Handle
from learner.sharing.group import MeetingPlace


class Core(Handle, Protocol):
    """A worker's, a shard's, the learner's or the evaluator's process. Its calls run in order."""

    def placed(self) -> Future[Any]:
        """The future is done once some machine has had room for the process, and it runs."""

    def build(self, make: Callable[[], Any]) -> Future[None]:
        """Make the object whose methods `call` calls."""

    def call_and_keep(self, method: str, *args: Any) -> tuple[Future[Any], Any]:
        """Call a method that returns a pair, and leave the second value where it is.

        That value comes as a reference, to pass to other calls or to `Runtime.fetch`.
        """


class Runtime(Protocol):
    request_seconds: float  # A worker returns after this long at the latest, so a slow one still reports.
    reserves_gpu: bool  # Whether each learner gets a GPU.
    logs: str | None  # Where to find what a process printed before it died.

    def spawn(self, role: str, index: int) -> Core: ...

    def end(self, core: Core, gently: bool) -> None:
        """`gently` lets it close its environments first."""

    def meeting_place(self) -> MeetingPlace:
        """Return a new place where a group of learners can find each other."""

    def keep(self, value: Any) -> Any:
        """A reference to pass to calls in the value's place. It lasts as long as this process holds it."""

    def fetch(self, kept: Any) -> Future[Any]:
        """A copy of the value, in this process. It fails with `Lost` if the value went with its machine."""

    def check(self) -> None:
        """Raise `RunError` if what runs the cores has itself ended."""

    def is_misplaced(self, core: Core) -> bool:
        """Whether a core that still waits for room should be spawned again, as the nodes have changed."""
