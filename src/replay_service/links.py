"""Calls to the shards, any of which may be lost or silent at any time."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from replay_service.messages import Handle, Lost

PATIENCE = 2.0  # Seconds that a shard is waited for, at least, while another one could serve.


class Links:
    """At most one call is open to a shard. One that is late or lost is passed over.

    Replacing it is the loop's job, which then hands its successor to `connect`.
    """

    def __init__(self, shards: Sequence[Handle], deadline: float) -> None:
        self._shards, self._deadline = list(shards), deadline
        self._open: dict[int, Future[Any]] = {}
        self._lost: set[int] = set()

    def __len__(self) -> int:
        return len(self._shards)

    @property
    def idle(self) -> list[int]:
        return [index for index in range(len(self)) if index not in self._open and index not in self._lost]

    def connect(self, index: int, shard: Handle) -> None:
        self._shards[index] = shard
        self._open.pop(index, None)
        self._lost.discard(index)

    def send(self, index: int, method: str, *args: Any) -> None:
        self._open[index] = self._shards[index].call(method, *args)

    def receive(self, wanted: Collection[int] = ()) -> dict[int, Any]:
        """Wait until some shard is idle, then a little for the `wanted`. Return every reply that has come."""
        start = time.monotonic()
        if not self.idle:
            wait(self._open.values(), self._deadline, FIRST_COMPLETED)
        if late := [call for index, call in self._open.items() if index in wanted and not call.done()]:
            waited = time.monotonic() - start
            wait(late, min(max(PATIENCE, 4 * waited), self._deadline - waited))
        replies = {}
        for index in sorted(index for index, call in self._open.items() if call.done()):
            try:
                replies[index] = self._open.pop(index).result()
            except Lost:
                self._lost.add(index)
        return replies

    def deliver(self, turn: int, method: str, *args: Any) -> bool:
        """Make a call of the first shard that can take it, counting from `turn`; false if none can."""
        for _ in range(len(self)):
            self.receive()
            if not (idle := self.idle):
                break
            index = min(idle, key=lambda one: (one - turn) % len(self))
            self.send(index, method, *args)
            self.receive([index])
            if index not in self._lost:
                return True
        return False
