"""A tape's storages as JAX arrays, which are never changed, only replaced.

Each array holds its storage's elements in memory's order, in any shape. A view is then a reshape, a slice
and a transpose, and XLA folds those into the operations around them.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from learner.compiling.tape import Place
from learner.compiling.xla.dtypes import cast, dtype_of


class _Box(NamedTuple):
    """A view as a slice of its storage, once that is given the shape `whole`."""

    whole: tuple[int, ...]
    start: tuple[int, ...]
    size: tuple[int, ...]


class Storages(dict[int, Array]):
    """By storage."""

    def read(self, place: Place) -> Array:
        if 0 in place.shape:
            return jnp.zeros(place.shape, dtype_of(place.dtype))
        values = self[place.storage]
        axes = _in_memory_order(place)
        box = _box(place, axes)
        if box is None:
            return values.reshape(-1)[_addresses(place)]
        if box.size != box.whole:
            ends = np.add(box.start, box.size).tolist()
            values = lax.slice(_shaped(values, box.whole), box.start, ends)
        values = _shaped(values, [place.shape[axis] for axis in axes])
        if axes != sorted(axes):
            values = lax.transpose(values, np.argsort(axes).tolist())
        if values.size == math.prod(place.shape):
            return _shaped(values, place.shape)
        return lax.broadcast_in_dim(values, place.shape, sorted(axes))

    def write(self, place: Place, values: Any) -> None:
        """`values` are cast to the place's dtype, and reshaped or broadcast to its shape."""
        if 0 in place.shape:
            return
        dtype = dtype_of(place.dtype)
        axes = _in_memory_order(place)
        values = cast(values, place.dtype)
        if values.size != math.prod(place.shape):
            values = jnp.broadcast_to(values, place.shape)
        box = _box(place, axes)
        if box is not None and axes != sorted(axes):
            values = _shaped(values, [place.shape[axis] for axis in sorted(axes)])
            values = lax.transpose(values, np.argsort(np.argsort(axes)).tolist())
        if box is not None and box.size == box.whole:
            self[place.storage] = values
            return
        before = self[place.storage] if place.storage in self else jnp.zeros(place.storage_size, dtype)
        if box is None:
            self[place.storage] = before.reshape(-1).at[_addresses(place)].set(_shaped(values, place.shape))
        else:
            part = _shaped(values, box.size)
            self[place.storage] = lax.dynamic_update_slice(_shaped(before, box.whole), part, box.start)


def _shaped(values: Array, shape: Any) -> Array:
    return values if values.shape == tuple(shape) else lax.reshape(values, shape)


def _in_memory_order(place: Place) -> list[int]:
    """The axes along which the address changes, the slowest first."""
    axes = [axis for axis, size in enumerate(place.shape) if size > 1 and place.strides[axis]]
    return sorted(axes, key=lambda axis: -place.strides[axis])


def _box(place: Place, axes: list[int]) -> _Box | None:
    """None for a view that is no slice, such as a diagonal or overlapping windows."""
    spans = [place.storage_size, *(place.strides[axis] for axis in axes), 1]
    if any(outer % inner for outer, inner in pairwise(spans)):
        return None
    whole = tuple(outer // inner for outer, inner in pairwise(spans))
    start = tuple(map(int, np.unravel_index(place.offset, whole)))
    size = (*(place.shape[axis] for axis in axes), 1)
    return _Box(whole, start, size) if all(np.add(start, size) <= whole) else None


def _addresses(place: Place) -> np.ndarray:
    return place.offset + np.tensordot(place.strides, np.indices(place.shape), 1)
