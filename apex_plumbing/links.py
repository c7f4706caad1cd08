"""Calls to the shards, any of which may be lost or silent at any time, and may then work again."""

import math
import threading
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from apex_plumbing import clock

PATIENCE = 2.0  # A slow shard gets at least this many seconds before the caller goes on without it.


class Handle(Protocol):
    """A core that may live in another process."""

    def call(self, method: str, *args: Any) -> Future[Any]: ...


class Lost(RuntimeError):
    """A call failed because its core is gone or out of reach, and not through an error in its code.

    The call may have been carried out all the same, and the next one may work.
    """


@dataclass
class _Link:
    shard: Handle
    call: Future[Any] | None = None
    until: float = 0.0  # The open call's deadline. With no open call, this is when the backoff ends.
    backoff: float = 0.0  # The seconds to wait after the next failure.
    failing_since: float = math.inf

    @property
    def is_idle(self) -> bool:
        return self.call is None and clock.awake() >= self.until

    @property
    def is_settled(self) -> bool:
        """Whether there is nothing more to wait for on this link."""
        return (self.call is not None and self.call.done()) or clock.awake() >= self.until


class Links:
    """Keeps at most one call open to each shard. A late shard is skipped, and its call fails at `deadline`.

    A link whose call failed is tried again at once, and then with a growing backoff. If the shard is
    dead, the loop replaces it and hands its successor to `connect`.
    """

    def __init__(self, shards: Sequence[Handle], deadline: float) -> None:
        self._links = [_Link(shard) for shard in shards]
        self._deadline = deadline
        self._seconds_left = deadline
        self._answered = threading.Event()

    def __len__(self) -> int:
        return len(self._links)

    @property
    def idle(self) -> list[int]:
        return [index for index, link in enumerate(self._links) if link.is_idle]

    @property
    def out_of_reach(self) -> tuple[int, ...]:
        """The shards whose calls have only failed, for longer than the loop takes to replace a dead one."""
        since = clock.now() - 2 * self._deadline
        return tuple(index for index, link in enumerate(self._links) if link.failing_since < since)

    def connect(self, index: int, shard: Handle) -> None:
        self._links[index] = _Link(shard)

    def renew(self, seconds: float = math.inf) -> None:
        """Limit all further waiting to `seconds` or one deadline, so the caller never seems hung itself."""
        self._seconds_left = min(seconds, self._deadline)

    def send(self, index: int, method: str, *args: Any) -> None:
        link = self._links[index]
        link.call = link.shard.call(method, *args)
        link.until = clock.awake() + self._deadline
        link.call.add_done_callback(lambda _: self._answered.set())

    def receive(self, wanted: Collection[int] = ()) -> dict[int, Any]:
        """Wait until some shard is idle, then a little for the `wanted`. Return every reply that has come."""
        waited = self._wait(lambda: any(link.is_settled for link in self._links))
        patience = max(min(PATIENCE, self._deadline / 2), 4 * waited)
        self._wait(lambda: all(self._links[index].is_settled for index in wanted), patience)
        return self.replies()

    def replies(self) -> dict[int, Any]:
        """Return the replies that have come, by shard, without waiting."""
        replies = {}
        for index, link in enumerate(self._links):
            if link.call is None or not link.is_settled:
                continue
            if link.call.done() and not isinstance(link.call.exception(), Lost):
                replies[index] = link.call.result()
                link.until = link.backoff = 0.0
                link.failing_since = math.inf
            else:
                link.failing_since = min(link.failing_since, clock.now())
                link.until = clock.awake() + link.backoff
                link.backoff = min(max(2 * link.backoff, clock.TICK), PATIENCE, self._deadline / 4)
            link.call = None
        return replies

    def _wait(self, holds: Callable[[], bool], seconds: float = math.inf) -> float:
        """Wait until `holds()` or the time is up, and return the seconds waited."""
        start = clock.awake()
        end = start + min(seconds, self._seconds_left)
        self._answered.clear()
        while not holds() and clock.awake() < end:
            clock.wait(self._answered, clock.TICK)
            self._answered.clear()
        waited = clock.awake() - start
        self._seconds_left -= waited
        return waited
