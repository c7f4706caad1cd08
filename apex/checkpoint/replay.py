"""Replay as files. Each is a chunk, so it can go back into any number of shards.

Images are saved as they were stored. A shard takes them compressed or not, whichever way it stores them.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from apex.checkpoint.folder import Saved
from apex.checkpoint.manifest import SavedChunk
from apex_plumbing.sections import ConfigError
from replay_service.data import codec
from replay_service.data.layout import Layout
from replay_service.data.rows import Piece, packed
from replay_service.data.spec import Columns, group, select
from replay_service.messages import Chunk

_IN_FILES = {"counted_as": "marks"}  # Columns that the checkpoint format knows by another name.
_IN_MEMORY = {stored: name for name, stored in _IN_FILES.items()}


def as_groups(chunk: Chunk) -> dict[str, Columns]:
    groups = {} if chunk.priorities is None else {"items": {"priorities": chunk.priorities}}
    for place, piece in enumerate(chunk.pieces.values()):
        plain = {}
        content = {}
        sizes = {}
        for name, column in piece.rows.items():
            if codec.is_compressed(column):
                content[name], sizes[name] = codec.to_arrays(column)
            else:
                plain[name] = column
        groups |= {
            f"{place}/rows": _renamed(plain, _IN_FILES),
            f"{place}/lz4": content,
            f"{place}/lz4_sizes": sizes,
            f"{place}/anchors": piece.anchors,
        }
    return groups


def read_chunk(saved: Saved, entry: SavedChunk, layouts: Mapping[str, Layout]) -> Chunk:
    try:
        arrays = saved.read(entry.file)
    except ConfigError as error:
        raise ConfigError(f"{error}. Add checkpoint.replay=false to go on without replay") from error
    pieces = {
        policy: Piece(_rows(arrays, place), group(arrays, f"{place}/anchors/"))
        for place, policy in enumerate(layouts)
    }
    return Chunk(pieces, entry.items, arrays.get("items/priorities"))


def dealt(
    chunk: Chunk, layouts: Mapping[str, Layout], shards: int, before: int
) -> Iterator[tuple[int, Chunk]]:
    """Each shard's part, as large as if all items, from the `before` earlier ones on, were dealt in turn."""
    ends = np.cumsum(np.bincount(np.arange(before, before + chunk.items) % shards, minlength=shards)).tolist()
    for shard, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
        if end > start:
            pieces = {}
            for (policy, (rows, anchors)), layout in zip(chunk.pieces.items(), layouts.values(), strict=True):
                share = select(anchors, slice(start * layout.slots, end * layout.slots))
                pieces[policy] = packed(rows, share, layout.behind)
            yield (
                shard,
                Chunk(pieces, end - start, None if chunk.priorities is None else chunk.priorities[start:end]),
            )


def _rows(arrays: Columns, place: int) -> Columns:
    rows = _renamed(group(arrays, f"{place}/rows/"), _IN_MEMORY)
    for name, content in group(arrays, f"{place}/lz4/").items():
        rows[name] = codec.from_arrays(content, arrays[f"{place}/lz4_sizes/{name}"])
    return rows


def _renamed(columns: Columns, names: Mapping[str, str]) -> Columns:
    return {names.get(name, name): values for name, values in columns.items()}
