"""Moves replay from the shards into a checkpoint, and back.

It moves one message at a time while training goes on, so no process ever holds a second copy of it.
"""

import itertools
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from apex.checkpoint.folder import Draft, Saved
from apex.checkpoint.manifest import SavedChunk, SavedReplay
from apex.checkpoint.replay import as_groups, dealt, read_chunk
from apex.metrics.shard_totals import ShardTotals
from apex.plan.sizes import MESSAGE_BYTES, row_bytes
from apex.runtime.calls import CallSequence, Process
from apex_plumbing import clock
from replay_service.data.layout import Layout
from replay_service.messages import ChunkId

Tables = Sequence[Mapping[str, Layout]]

_DRIVER = -1  # As the sender of a chunk.
_TIME_SHARE = 0.015  # Of a run's time. With snapshots and the other files, that stays under 2%.
_BYTES_PER_SECOND = 200e6  # A guess, for as much of replay as no save has measured yet.
_ROOM = 1.2  # Times replay's size must be free on the disk.


class Restored(NamedTuple):
    """What a checkpoint's replay held."""

    steps: int = 0
    has_priorities: bool = False


class ReplayBudget:
    """Says when `checkpoint.replay=auto` saves replay."""

    def __init__(self, shards: ShardTotals) -> None:
        self._shards = shards
        self._saved_at = clock.now()
        self._last_seconds = 0.0
        self._last_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._shards.by_policy(["replay_bytes"]).total()

    def has_time(self) -> bool:
        seconds = self._last_seconds + max(self.nbytes - self._last_bytes, 0) / _BYTES_PER_SECOND
        return seconds <= _TIME_SHARE * (clock.now() - self._saved_at)

    def has_room(self, draft: Draft) -> bool:
        return shutil.disk_usage(draft.folder).free >= _ROOM * self.nbytes

    def spend(self, seconds: float) -> None:
        self._saved_at = clock.now()
        self._last_seconds = seconds
        self._last_bytes = self.nbytes


def save_replay(
    draft: Draft, shards: Sequence[Process], tables: Tables, totals: ShardTotals
) -> CallSequence[SavedReplay]:
    """What a shard evicts meanwhile is left out, and so is what it gains. A dataset's table is not saved."""
    chunks: list[SavedChunk] = []
    for shard in (shard for shard in shards if shard.state == "ready"):
        for table, keys in enumerate(((yield shard, "keys") or ())[: len(tables)]):
            count = _items_in_a_message(tables[table], len(keys))
            for turn, start in enumerate(range(0, len(keys), count)):
                if chunk := (yield shard, "export", table, keys[start : start + count]):
                    name = f"replay-{len(chunks)}"
                    draft.write(name, as_groups(chunk))
                    chunks.append(
                        SavedChunk(file=name, shard=shard.index, table=table, turn=turn, items=chunk.items)
                    )
        if (stats := (yield shard, "stats")) is not None:
            totals.report(shard.index, stats)
    return SavedReplay(shards=len(shards), chunks=chunks)


def restore_replay(
    saved: Saved, replay: SavedReplay, shards: Sequence[Process], tables: Tables
) -> CallSequence[Restored]:
    """If the number of shards has changed, the items are dealt out anew."""
    numbers = itertools.count()
    items = Counter[int]()  # By table.
    restored = Restored()
    for entry in sorted(replay.chunks, key=lambda chunk: chunk.turn):
        layouts = tables[entry.table]
        chunk = read_chunk(saved, entry, layouts)
        parts = [(entry.shard, chunk)]
        if replay.shards != len(shards):
            parts = list(dealt(chunk, layouts, len(shards), items[entry.table]))
        for index, part in parts:
            yield shards[index], "add", entry.table, replace(part, chunk_id=ChunkId(_DRIVER, next(numbers)))
        items[entry.table] += chunk.items
        restored = Restored(restored.steps + chunk.steps, chunk.priorities is not None)
    return restored


def _items_in_a_message(layouts: Mapping[str, Layout], items: int) -> int:
    item_bytes = sum(row_bytes(layout) * layout.slots * layout.window.stride for layout in layouts.values())
    return max(min(MESSAGE_BYTES // item_bytes, max(items // 8, 1000)), 1)
