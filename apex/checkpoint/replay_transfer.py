"""Moves replay from the shards into a checkpoint, and back.

It moves one message at a time while training goes on, so no process ever holds a second copy of it.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from apex.checkpoint.folder import Draft, Saved
from apex.checkpoint.manifest import SavedChunk, SavedReplay
from apex.checkpoint.replay import as_groups, dealt, read_chunk
from apex.metrics.shard_totals import ShardTotals
from apex.plan.sizes import MESSAGE_BYTES, row_bytes
from apex.runtime.calls import CallSequence, Process
from replay_service.data.layout import Layout
from replay_service.data.origin import Origin
from replay_service.messages import ChunkId

Tables = Sequence[Mapping[str, Layout]]

_DRIVER = -1  # As the sender of a chunk.


class Written(NamedTuple):
    """Replay that is in a draft.

    Attributes:
        shards: those that it came from. It is whole if they are all still there.
        last_chunks: by shard and worker, the number of the last chunk that it may hold.
    """

    replay: SavedReplay
    shards: Sequence[Process]
    last_chunks: dict[int, dict[int, int]]


@dataclass
class Restored:
    """What went back into the shards. `live_steps` are by policy."""

    steps: int = 0
    live_steps: Counter[str] = field(default_factory=Counter)
    has_priorities: bool = False


def write_replay(
    draft: Draft, shards: Sequence[Process], tables: Tables, totals: ShardTotals
) -> CallSequence[Written]:
    """What a shard evicts meanwhile is left out, and so is what it gains. A dataset's table is not saved."""
    chunks: list[SavedChunk] = []
    last_chunks = {}
    ready = [shard for shard in shards if shard.state == "ready"]
    for shard in ready:
        all_keys, last_chunks[shard.index] = (yield shard, "contents") or ([], {})
        for table, keys in enumerate(all_keys[: len(tables)]):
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
    replay = SavedReplay(shards=len(shards), chunks=chunks)
    return Written(replay, ready if len(ready) == len(shards) else (), last_chunks)


def restore_replay(
    saved: Saved, replay: SavedReplay, shards: Sequence[Process | None], tables: Tables
) -> CallSequence[Restored]:
    """If the number of shards has changed, the items are dealt out anew. A shard that is None gets none."""
    numbers = itertools.count()
    items = Counter[int]()  # By table.
    restored = Restored()
    is_dealt_anew = replay.shards != len(shards)
    for entry in sorted(replay.chunks, key=lambda chunk: chunk.turn):
        if not is_dealt_anew and shards[entry.shard] is None:
            continue
        layouts = tables[entry.table]
        chunk = read_chunk(saved, entry, layouts)
        parts = (
            dealt(chunk, layouts, len(shards), items[entry.table])
            if is_dealt_anew
            else [(entry.shard, chunk)]
        )
        for index, part in parts:
            if (shard := shards[index]) is not None:
                yield shard, "add", entry.table, replace(part, chunk_id=ChunkId(_DRIVER, next(numbers)))
                restored.steps += part.steps
                for policy, piece in part.pieces.items():
                    restored.live_steps[policy] += piece.steps_from(Origin.LIVE)
        items[entry.table] += chunk.items
        restored.has_priorities = chunk.priorities is not None
    return restored


def _items_in_a_message(layouts: Mapping[str, Layout], items: int) -> int:
    item_bytes = sum(row_bytes(layout) * layout.slots * layout.window.stride for layout in layouts.values())
    return max(min(MESSAGE_BYTES // item_bytes, max(items // 8, 1000)), 1)
