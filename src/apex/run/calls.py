"""The calls in flight, each with a deadline."""

import math
import queue
import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from apex.run.runtime import Core
from replay_service.messages import Lost

SLOW = 5.0  # Deadlines that a start, an evaluation or the learner's first update may take.
# A shard is given up before those who wait for it are.
_PATIENCE = {"shard": 0.5, "worker": 1.0, "learner": 1.0, "evaluator": SLOW}
SHARD_WAIT = 0.6


@dataclass(eq=False)
class Member:
    """One process of a run. Its replacement is another member, of the same role and index."""

    role: str
    index: int
    core: Core
    failures: int = 0  # Of its predecessors, in a row.
    state: Literal["placing", "building", "ready", "retiring", "gone"] = "placing"
    since: float = 0.0  # When it came into that state.
    answered: float = 0.0  # When it last answered, or was called while idle.
    version: int | None = None  # For a worker, of the weights that it holds.

    def __str__(self) -> str:
        return f"{self.role} {self.index}" if self.role in ("worker", "shard") else f"the {self.role}"


Then = Callable[[Any], None]
Errand = Generator[tuple[Any, ...], Any, None]  # Yields (member, method, *args), and is sent each reply.


class _Call(NamedTuple):
    future: Future[Any]
    then: Then
    patience: float


class Calls:
    """A member's replies are handled in the order of its calls, at a cost that no other call adds to.

    Args:
        on_fault: gets a member whose call raised, or `Lost` if it died or passed its deadline. Then each
            of its open calls is handled, with None for the reply.
    """

    def __init__(self, deadline: float, on_fault: Callable[[Member, BaseException], None]) -> None:
        self._deadline, self._on_fault = deadline, on_fault
        self._open: dict[Member, deque[_Call]] = {}
        self._done: queue.SimpleQueue[Member] = queue.SimpleQueue()  # Never more than the calls made.
        self._slowest = dict.fromkeys(_PATIENCE, 0.0)
        self._next_look = 0.0

    def watch(self, member: Member, future: Future[Any], then: Then, patience: float | None = None) -> None:
        """`patience` is in deadlines, and counts from when the member is done with its earlier calls."""
        if member not in self._open:
            self._open[member], member.answered = deque(), time.monotonic()
        self._open[member].append(_Call(future, then, patience or _PATIENCE[member.role]))
        future.add_done_callback(lambda _: self._done.put(member))

    def ask(self, member: Member, then: Then, method: str, *args: Any) -> None:
        self.watch(member, member.core.call(method, *args), then)

    def run(self, errand: Errand, reply: Any = None) -> None:
        """Make an errand's calls, one after the other, while the run goes on."""
        with suppress(StopIteration):
            member, *call = errand.send(reply)
            while member.state == "gone":
                member, *call = errand.send(None)
            self.ask(member, lambda reply: self.run(errand, reply), *call)

    def abandon(self, member: Member) -> None:
        for call in self._open.pop(member, ()):
            call.then(None)

    def settle(self, seconds: float) -> None:
        """Wait up to `seconds` for a reply, then handle all that have come."""
        with suppress(queue.Empty):
            self._handle(self._done.get(timeout=seconds))
            while True:
                self._handle(self._done.get_nowait())
        if (now := time.monotonic()) >= self._next_look:
            self._next_look = now + min(1.0, self._deadline / 10)
            for member in list(self._open):
                if member in self._open and now - member.answered > (limit := self._limit(member)):
                    self._fail(member, Lost(f"it gave no answer in {limit:.3g} s (faults.deadline_seconds)"))

    def _limit(self, member: Member) -> float:
        """Work that is known to be slow is not mistaken for a hang."""
        call = self._open[member][0]
        return (
            math.inf
            if call.future.done()
            else max(call.patience * self._deadline, 3 * self._slowest[member.role])
        )

    def _handle(self, member: Member) -> None:
        while (calls := self._open.get(member)) and calls[0].future.done():
            if (error := calls[0].future.exception()) is not None:
                self._fail(member, error)
                return
            call, now = calls.popleft(), time.monotonic()
            if member.state == "ready" and member.role in ("learner", "evaluator"):
                self._slowest[member.role] = max(self._slowest[member.role], now - member.answered)
            member.answered = now
            if not calls:
                del self._open[member]
            call.then(call.future.result())

    def _fail(self, member: Member, error: BaseException) -> None:
        try:
            self._on_fault(member, error)
        finally:
            self.abandon(member)
