"""The calls in flight, each with a deadline."""

import math
import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from apex.run.deadlines import Deadlines
from apex.run.runtime import Core
from replay_service import clock
from replay_service.messages import Lost


@dataclass(eq=False)
class Member:
    """One process of a run. Its replacement is another member, of the same role and index."""

    role: str
    index: int
    core: Core
    failures: int = 0  # Of its predecessors, in a row.
    state: Literal["placing", "building", "ready", "retiring", "gone"] = "placing"
    since: float = 0.0  # When it came into that state, by `clock.awake`.
    waited_since: float = 0.0  # When it last answered, or was called while idle, likewise.
    born: float = math.inf  # When it became ready, by `clock.now`.
    worked: float = 0.0  # Seconds from then until it last answered.
    version: int | None = None  # For a worker, of the weights that it holds.

    def __str__(self) -> str:
        return f"{self.role} {self.index}" if self.role in ("worker", "shard") else f"the {self.role}"


Then = Callable[[Any], None]
Errand = Generator[tuple[Any, ...], Any, None]  # Yields (member, method, *args), and is sent each reply.


class _Call(NamedTuple):
    future: Future[Any]
    then: Then
    seconds: float
    again: Callable[[], Future[Any]] | None = None


class Calls:
    """A member's replies are handled in the order of its calls, at a cost that no other call adds to.

    Args:
        on_fault: gets a member whose call raised, or `Lost` if it died or passed its deadline. Then each
            of its open calls is handled, with None for the reply.
    """

    def __init__(self, deadlines: Deadlines, on_fault: Callable[[Member, BaseException], None]) -> None:
        self._deadlines = deadlines
        self._on_fault = on_fault
        self._open: dict[Member, deque[_Call]] = {}
        self._done: queue.SimpleQueue[Member] = queue.SimpleQueue()  # Never more than the calls made.
        self._is_any_done = threading.Event()
        self._slowest: defaultdict[str, float] = defaultdict(float)  # By role.
        self._next_look = 0.0

    def watch(
        self,
        member: Member,
        future: Future[Any],
        then: Then,
        seconds: float | None = None,
        again: Callable[[], Future[Any]] | None = None,
    ) -> None:
        """`seconds` count from when the member is done with its earlier calls. `again` repeats the call."""
        if member not in self._open:
            self._open[member] = deque()
            member.waited_since = clock.awake()
        self._open[member].append(_Call(future, then, seconds or self._deadlines.call(member.role), again))
        future.add_done_callback(partial(self._announce, member))

    def ask(self, member: Member, then: Then, method: str, *args: Any) -> None:
        """Make a call that does no harm if it is made twice, so that one `Lost` costs no process."""
        call = partial(member.core.call, method, *args)
        self.watch(member, call(), then, again=call)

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

    def settle(self) -> None:
        """Wait for a reply, up to a tick, then handle all that have come."""
        self._is_any_done.clear()
        if self._done.empty():
            clock.wait(self._is_any_done, clock.TICK)
        while not self._done.empty():
            self._handle(self._done.get())
        if (now := clock.awake()) >= self._next_look:
            self._next_look = now + min(1.0, self._deadlines.base / 10)
            for member in list(self._open):
                if member in self._open and now - member.waited_since > (limit := self._limit(member)):
                    self._fail(member, Lost(f"it gave no answer in {limit:.3g} s (faults.deadline_seconds)"))

    def _announce(self, member: Member, _: Future[Any]) -> None:
        self._done.put(member)
        self._is_any_done.set()

    def _limit(self, member: Member) -> float:
        """Work that is known to be slow is not mistaken for a hang."""
        call = self._open[member][0]
        return math.inf if call.future.done() else max(call.seconds, 3 * self._slowest[member.role])

    def _handle(self, member: Member) -> None:
        while (calls := self._open.get(member)) and calls[0].future.done():
            call = calls[0]
            error = call.future.exception()
            if isinstance(error, Lost) and call.again is not None:
                calls[0] = _Call(call.again(), call.then, call.seconds)
                calls[0].future.add_done_callback(partial(self._announce, member))
            elif error is not None:
                self._fail(member, error)
            else:
                calls.popleft()
                if not calls:
                    del self._open[member]
                self._note_answer(member)
                call.then(call.future.result())

    def _note_answer(self, member: Member) -> None:
        now = clock.awake()
        if member.state == "ready" and member.role in ("learner", "evaluator"):
            self._slowest[member.role] = max(self._slowest[member.role], now - member.waited_since)
        member.waited_since = now
        member.worked = clock.now() - member.born

    def _fail(self, member: Member, error: BaseException) -> None:
        try:
            self._on_fault(member, error)
        finally:
            self.abandon(member)
