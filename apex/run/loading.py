"""Streams a dataset from the driver to the shards, and again to each one that replaces another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from apex.alarm import alarm
from apex.datasets.recordings import Recordings
from apex.outcome import RunError
from apex.plan.deadlines import Deadlines
from apex.plan.sizes import MESSAGE_BYTES, row_bytes
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import DEFAULT_POLICY
from replay_service.messages import Chunk, ChunkId
from replay_service.storage.shard import ShardSpec

_SENDER = -2  # No worker has this number, and nor has a checkpoint's replay.
_AT_ONCE = 2  # Shards that are being loaded. Each has one chunk on its way, so that chunk ids come in order.
_MOST_ITEMS = 2**16  # In a chunk.


@dataclass
class _Stream:
    chunks: Iterator[Chunk]
    sent: int = 0
    is_waiting: bool = False  # For the shard's answer.


class Loading:
    """It reads one chunk at a time, between the loop's other work. Without a dataset it does nothing."""

    def __init__(
        self,
        recordings: Recordings | None,
        shards: Sequence[ShardSpec],
        most_restarts: int,
        deadlines: Deadlines,
        fleet: Fleet,
    ) -> None:
        self._recordings = recordings
        self._shards = shards
        self._most_restarts = most_restarts
        self._deadlines = deadlines
        self._fleet = fleet
        self._streams: dict[Process, _Stream] = {}
        self._serving: set[Process] = set()  # The shards that hold all of their part, and that is not empty.
        self._failures = Counter[int]()  # By shard, the loads in a row that never ended.

    @property
    def busy(self) -> bool:
        return bool(self._streams)

    @property
    def can_serve(self) -> bool:
        """Whether a batch can have its recorded part."""
        return self._recordings is None or bool(self._serving)

    def ready(self, shard: Process) -> None:
        if (recordings := self._recordings) is None or not recordings.steps(shard.index):
            return
        if self._failures[shard.index] > self._most_restarts:
            raise RunError(
                f"{shard} failed {self._failures[shard.index]} times in a row (faults.restarts) while it "
                "was given its part of data.path; its machine may be short of memory"
            )
        layout = self._shards[shard.index].tables[-1].layouts[DEFAULT_POLICY]
        items = max(MESSAGE_BYTES // (row_bytes(layout) * layout.window.stride), 1)
        self._streams[shard] = _Stream(recordings.chunks(shard.index, min(items, _MOST_ITEMS)))

    def lost(self, shard: Process) -> None:
        self._serving.discard(shard)
        if self._streams.pop(shard, None):
            self._failures[shard.index] += 1

    def cancel(self) -> None:
        self._streams.clear()

    def look(self) -> None:
        """Call this at every turn."""
        for shard, stream in list(self._streams.items())[:_AT_ONCE]:
            if not stream.is_waiting:
                self._send(shard, stream)

    def _send(self, shard: Process, stream: _Stream) -> None:
        try:
            with alarm(self._deadlines.reading):
                chunk = next(stream.chunks, None)
        except ConfigError as error:  # It passed the check, so the fault has come since.
            raise RunError(f"{shard} cannot be given its part of the dataset: {error}") from error
        if chunk is None:
            del self._streams[shard]
            self._serving.add(shard)
            self._failures[shard.index] = 0
            return

        def stored(_: None) -> None:
            stream.is_waiting = False

        stream.is_waiting = True
        stream.sent += 1
        table = len(self._shards[shard.index].tables) - 1  # It comes after those of live steps.
        self._fleet.calls.ask(
            shard, stored, "add", table, replace(chunk, chunk_id=ChunkId(_SENDER, stream.sent))
        )
