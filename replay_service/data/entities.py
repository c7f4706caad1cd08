"""A set of entities, between the form that Gymnasium gives and one array of a fixed shape.

That array has `env.max_entities` rows. An entity's row holds a 1, and then all its numbers. The other
rows are zeros.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from replay_service.data.leaf import Leaf, as_array, nested, part_at

_MISFITS = (LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Padded:
    """Stands in an observation for a set, or a batch of sets, that is in its stored form already."""

    rows: np.ndarray


def set_leaf(entity: tuple[Leaf, ...], most: int, is_stacked: bool, path: tuple[str | int, ...]) -> Leaf:
    fits_float32 = all(part.kind == "discrete" or np.can_cast(part.dtype, np.float32) for part in entity)
    shape = (most, 1 + sum(part.size for part in entity))
    dtype = "float32" if fits_float32 else "float64"
    return Leaf(kind="set", shape=shape, dtype=dtype, path=path, entity=entity, is_stacked=is_stacked)


def places(leaf: Leaf) -> Iterator[tuple[Leaf, slice]]:
    """Each part of an entity, and where it lies in the entity's row."""
    start = 1
    for part in leaf.entity:
        yield part, slice(start, start := start + part.size)


def padded(given: Any, leaf: Leaf, single: bool) -> np.ndarray:
    """One set in its stored form. Unless it is said to be `single`, it may be a batch of sets too."""
    if isinstance(given, Padded):
        return given.rows.copy()
    try:
        parts = _parts(given, leaf)
    except _MISFITS as as_one_set:
        if single:
            raise
        try:
            sets = [_parts(one, leaf) for one in given]
        except _MISFITS:
            raise as_one_set from None
        return np.stack([_rows(parts, leaf) for parts in sets])
    return _rows(parts, leaf)


def unpadded(rows: np.ndarray, leaf: Leaf) -> Any:
    """Undo `padded`. A batch becomes a tuple of sets, as a vector environment gives it."""
    if rows.ndim > 2:
        return tuple(unpadded(one, leaf) for one in rows)
    rows = rows[rows[:, 0] > 0]
    parts = [(part, rows[:, at].reshape(-1, *part.shape).astype(part.dtype)) for part, at in places(leaf)]
    if leaf.is_stacked:
        return nested(parts)
    return tuple(nested([(part, values[row]) for part, values in parts]) for row in range(len(rows)))


def padded_mask(mask: Any, most: int) -> np.ndarray:
    """A mask over the entities may be as long as the set, or as the action space."""
    flags = as_array(mask).ravel()[:most] > 0
    return np.pad(flags, (0, most - len(flags)))


def _parts(given: Any, leaf: Leaf) -> list[np.ndarray]:
    """For each part of an entity, its values [entities, size]."""
    found = []
    for part in leaf.entity:
        is_one_array = leaf.is_stacked or not part.path
        values = as_array(
            part_at(given, part.path) if is_one_array else [part_at(entity, part.path) for entity in given]
        )
        if values.dtype.kind not in "biuf" or (len(values) and values.shape[1:] != part.shape):
            raise ValueError(f"an entity has {values.dtype} of shape {values.shape[1:]}")
        found.append(values.reshape(len(values), part.size))
    return found


def _rows(parts: list[np.ndarray], leaf: Leaf) -> np.ndarray:
    count = len(parts[0])
    if count > leaf.shape[0]:
        raise ValueError(f"it holds {count}, so raise env.max_entities")
    rows = np.zeros(leaf.shape, leaf.dtype)
    rows[:count, 0] = 1
    for (part, at), values in zip(places(leaf), parts, strict=True):
        if len(values) != count:
            raise ValueError(f"one of its arrays has {count} rows, and another {len(values)}")
        if part.kind == "discrete":
            low, high = part.bounds()
            if (outside := (values < low) | (values > high) | (values % 1 != 0)).any():
                raise ValueError(f"an entity holds {values[outside][0]}")
        rows[:count, at] = values
    return rows
