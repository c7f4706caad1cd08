"""A worker's chunks, from when they are cut until a shard has acknowledged them."""

import itertools
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from apex_plumbing.links import PATIENCE, Handle, Links
from replay_service.data.origin import Origin
from replay_service.messages import Chunk, ChunkId

_TRIES = 2  # After this many waits in a row with no acknowledgement, the worker must answer the driver.


class _PendingChunk(NamedTuple):
    table: int
    chunk: Chunk
    preferred: int  # The shard that should get it if it is free, modulo the number of shards.


class Outbox:
    """No chunk is given up, and none is stored twice.

    A call that failed may have stored its chunk all the same. So the chunk is sent again only to the
    same shard, for as long as that shard lives, and the shard recognises it by its `ChunkId`.

    Args:
        sender: a number that no other worker of the run has had.
    """

    def __init__(self, shards: Sequence[Handle], deadline: float, sender: int) -> None:
        self._links = Links(shards, deadline)
        self._seconds = min(PATIENCE, deadline / 2)
        self._sender = sender
        self._numbers = itertools.count()
        self._counts = Counter[tuple[int, Origin]]()  # The chunks so far, by table and origin.
        self._waiting: deque[_PendingChunk] = deque()
        self._offered: dict[int, _PendingChunk] = {}  # By shard.
        self._inserted = Counter[str]()

    @property
    def is_full(self) -> bool:
        """Whether some chunk has no shard to go to. Its owner then makes no more, which bounds them."""
        return bool(self._waiting)

    @property
    def unanswered(self) -> tuple[int, ...]:
        """The shards that owe an acknowledgement. If there are none, every chunk is stored."""
        return tuple(sorted(self._offered))

    @property
    def out_of_reach(self) -> tuple[int, ...]:
        return self._links.out_of_reach

    def connect(self, index: int, shard: Handle) -> None:
        self._links.connect(index, shard)

    def open(self) -> None:
        """Renew the time that the worker may wait for shards, and send what its earlier calls left."""
        self._links.renew(self._seconds)
        self.push()

    def put(self, table: int, chunk: Chunk, origin: Origin = Origin.LIVE) -> None:
        """Each origin rotates through the shards by itself, or two shards could each get only one kind."""
        self._waiting.append(_PendingChunk(table, chunk, self._sender + self._counts[table, origin]))
        self._counts[table, origin] += 1
        self.push()

    def push(self, *, everything: bool = False) -> None:
        """Send what can be sent. A shard that was late before is waited for only with `everything`."""
        tries = _TRIES
        self._acknowledge(list(self._links.replies()))
        while tries:
            sent = self._send()
            wanted = list(self._offered) if everything else sent
            if not (wanted or self._waiting):
                return
            answered = list(self._links.receive(wanted))
            self._acknowledge(answered)
            tries = _TRIES if answered else tries - 1

    def take_inserted(self) -> Counter[str]:
        """By policy, the live steps acknowledged since this was last asked."""
        inserted = self._inserted
        self._inserted = Counter()
        return inserted

    def _send(self) -> list[int]:
        idle = self._links.idle
        while self._waiting and (free := [index for index in idle if index not in self._offered]):
            table, chunk, preferred = self._waiting.popleft()
            index = min(free, key=lambda index: (index - preferred) % len(self._links))
            chunk_id = ChunkId(self._sender, next(self._numbers))
            self._offered[index] = _PendingChunk(table, replace(chunk, chunk_id=chunk_id), preferred)
        sent = [index for index in idle if index in self._offered]
        for index in sent:
            self._links.send(index, "add", self._offered[index].table, self._offered[index].chunk)
        return sent

    def _acknowledge(self, shards: list[int]) -> None:
        for index in shards:
            pieces = self._offered.pop(index).chunk.pieces
            self._inserted.update({policy: piece.steps_from(Origin.LIVE) for policy, piece in pieces.items()})
