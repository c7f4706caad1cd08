"""The calls in flight, each with a deadline. Handling their replies gives the events that drive a run."""

import math
import queue
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from apex.plan.deadlines import Deadlines
from apex.runtime.interface import Core
from apex_plumbing import clock
from apex_plumbing.links import Lost


@dataclass(eq=False)
class Process:
    """One process of a run. Its replacement is another process, of the same role and index."""

    role: str
    index: int
    core: Core
    failures: int = 0  # Of its predecessors, in a row.
    serial: int = 0  # Among all that the run has started in its role.
    state: Literal["placing", "building", "ready", "retiring", "gone"] = "placing"
    is_ahead: bool = False  # Whether it is done with that state, and waits for the other learners.
    since: float = 0.0  # When it came into that state, by `clock.awake`.
    waited_since: float = 0.0  # When it last answered, or was called while idle, likewise.
    born: float = math.inf  # When it became ready, by `clock.now`.
    worked: float = 0.0  # Seconds from then until it last answered.

    def __str__(self) -> str:
        is_numbered = self.role in ("worker", "shard") or self.index > 0
        return f"{self.role} {self.index}" if is_numbered else f"the {self.role}"


Event = object  # Something that the loop must hear of. Each part of the driver defines its own kinds.
Handler = Callable[[Any], Event | None]  # It gets a call's reply, or None if the process was lost.

_Outcome = TypeVar("_Outcome")
# Calls that follow each other: a generator that yields (process, method, *args), and is sent each reply.
CallSequence = Generator[tuple[Any, ...], Any, _Outcome]


class _Call(NamedTuple):
    future: Future[Any]
    then: Handler
    seconds: float
    again: Callable[[], Future[Any]] | None = None


class Calls:
    """A process's replies are handled in the order of its calls, at a cost that no other call adds to.

    Args:
        on_fault: gets a process and the error that its call raised, or `Lost` if it died or passed its
            deadline, and returns an event. Then each of its open calls is handled, with None for the reply.
    """

    def __init__(self, deadlines: Deadlines, on_fault: Callable[[Process, BaseException], Event]) -> None:
        self._deadlines = deadlines
        self._on_fault = on_fault
        self._open: dict[Process, deque[_Call]] = {}
        self._done: queue.SimpleQueue[Process] = queue.SimpleQueue()  # Never more than the calls made.
        self._is_any_done = threading.Event()
        self._events: deque[Event] = deque()
        self._slowest: defaultdict[str, float] = defaultdict(float)  # By role.
        self._next_look = 0.0

    def watch(
        self,
        process: Process,
        future: Future[Any],
        then: Handler,
        seconds: float | None = None,
        again: Callable[[], Future[Any]] | None = None,
    ) -> None:
        """`seconds` count from when the process is done with its earlier calls. `again` repeats the call."""
        if process not in self._open:
            self._open[process] = deque()
            process.waited_since = clock.awake()
        self._open[process].append(_Call(future, then, seconds or self._deadlines.call(process.role), again))
        future.add_done_callback(partial(self._announce, process))

    def ask(self, process: Process, then: Handler, method: str, *args: Any) -> None:
        """Make a call that does no harm if it is made twice, so that one `Lost` costs no process."""
        call = partial(process.core.call, method, *args)
        self.watch(process, call(), then, again=call)

    def run(self, sequence: CallSequence[Event | None], reply: Any = None) -> None:
        """Make a sequence's calls one after the other, while the run goes on. It may return an event."""
        try:
            process, *call = sequence.send(reply)
            while process.state == "gone":
                process, *call = sequence.send(None)
        except StopIteration as end:
            self._post(end.value)
        else:
            self.ask(process, partial(self.run, sequence), *call)

    def abandon(self, process: Process) -> None:
        for call in self._open.pop(process, ()):
            self._post(call.then(None))

    def events(self) -> Iterator[Event]:
        """Wait up to a tick for a reply, and then handle all that have come.

        Each event is given out before the next reply is handled, so the loop can act on it first.
        """
        self._is_any_done.clear()
        if self._done.empty() and not self._events:
            clock.wait(self._is_any_done, clock.TICK)
        yield from self.posted()
        while not self._done.empty():
            process = self._done.get()
            while process in self._open and self._open[process][0].future.done():
                self._handle_reply(process)
                yield from self.posted()
        if (now := clock.awake()) >= self._next_look:
            self._next_look = now + min(1.0, self._deadlines.base / 10)
            for process in list(self._open):
                if process in self._open and now - process.waited_since > (limit := self._limit(process)):
                    self._fail(process, Lost(f"it gave no answer in {limit:.3g} s (faults.deadline_seconds)"))
                    yield from self.posted()

    def posted(self) -> Iterator[Event]:
        """The events that need no further reply."""
        while self._events:
            yield self._events.popleft()

    def _post(self, event: Event | None) -> None:
        if event is not None:
            self._events.append(event)

    def _announce(self, process: Process, _: Future[Any]) -> None:
        self._done.put(process)
        self._is_any_done.set()

    def _limit(self, process: Process) -> float:
        """Work that is known to be slow is not mistaken for a hang."""
        call = self._open[process][0]
        return math.inf if call.future.done() else max(call.seconds, 3 * self._slowest[process.role])

    def _handle_reply(self, process: Process) -> None:
        calls = self._open[process]
        call = calls[0]
        error = call.future.exception()
        if isinstance(error, Lost) and call.again is not None:
            calls[0] = _Call(call.again(), call.then, call.seconds)
            calls[0].future.add_done_callback(partial(self._announce, process))
        elif error is not None:
            self._fail(process, error)
        else:
            calls.popleft()
            if not calls:
                del self._open[process]
            self._note_answer(process)
            self._post(call.then(call.future.result()))

    def _note_answer(self, process: Process) -> None:
        now = clock.awake()
        if process.state == "ready" and process.role in ("learner", "evaluator"):
            self._slowest[process.role] = max(self._slowest[process.role], now - process.waited_since)
        process.waited_since = now
        process.worked = clock.now() - process.born

    def _fail(self, process: Process, error: BaseException) -> None:
        self._post(self._on_fault(process, error))
        self.abandon(process)
