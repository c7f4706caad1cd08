"""One array of an observation or an action, and its place among the Dicts and Tuples around it."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

_SMALLEST_IMAGE = 5
_SMALLEST_PLANE = 36  # A smaller plane, unless of bytes, is likelier a table.


class Leaf(BaseModel):
    """One array of an observation, or the action.

    `low` and `high` are inclusive and flat; a single value stands for every element.
    A `discrete` element is one of the whole numbers between its bounds.
    A `set` is a Gymnasium `Sequence`, which is stored as `entities.py` describes.

    Attributes:
        privileged: only critics see it.
        entity: the leaves of each entity of a set.
        is_stacked: the environment gives a set as arrays with a row for each entity, and not one by one.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    kind: Literal["box", "discrete", "set"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...] = (-math.inf,)
    high: tuple[float, ...] = (math.inf,)
    path: tuple[str | int, ...] = ()  # The Dict keys and Tuple places that lead here.
    numbered: tuple[int, ...] = ()  # The depths at which a number in `path` is a Dict's key.
    privileged: bool = False
    entity: tuple["Leaf", ...] = ()
    is_stacked: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_image(self) -> bool:
        """Bytes on three axes are a picture at any size. Other grids are flattened if they are small.

        Four axes are a stack of pictures.
        """
        if self.kind != "box":
            return False
        if len(self.shape) == 4:
            return sorted(self.shape[1:])[-2] >= _SMALLEST_IMAGE
        if len(self.shape) == 3 and self.dtype == "uint8":
            return True
        if len(self.shape) == 2 and self.dtype != "uint8":
            return min(self.shape) >= _SMALLEST_PLANE
        return len(self.shape) in (2, 3) and sorted(self.shape)[-2] >= _SMALLEST_IMAGE

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bound of each element, each [size]."""
        return np.resize(self.low, self.size), np.resize(self.high, self.size)

    def choices(self) -> tuple[int, ...]:
        """How many values each element of a discrete leaf can take."""
        low, high = self.bounds()
        return tuple(int(count) for count in high - low + 1)

    def in_words(self, with_bounds: bool) -> str:
        if self.kind == "set":
            parts = " and ".join(part.in_words(part.kind == "discrete") for part in self.entity)
            return f"a set of up to {self.shape[0]} entities, each {parts}"
        bounds = f" from {list(self.low)} to {list(self.high)}" if with_bounds else ""
        return f"{self.kind} {self.dtype} of shape {self.shape}{bounds}"


def as_array(value: Any) -> np.ndarray:
    """As `np.asarray`, but it also takes a torch tensor that is on a GPU or has a gradient."""
    return np.asarray(value.numpy(force=True) if hasattr(value, "requires_grad") else value)


def part_at(whole: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        whole = whole[key]
    return whole


def exactly_as(given: np.ndarray, dtype: str) -> np.ndarray:
    """Floats may be rounded. Whole numbers must keep their values."""
    if np.dtype(dtype).kind == "f":
        return given.astype(dtype)
    with np.errstate(invalid="ignore"):
        cast = given.astype(dtype)
    if (changed := cast != given).any():
        raise ValueError(f"it holds {given[changed][0]}")
    return cast


def nested(leaves: list[tuple[Leaf, Any]], depth: int = 0) -> Any:
    first, array = leaves[0]
    if len(first.path) == depth:
        return array
    branches: dict[str | int, list[tuple[Leaf, Any]]] = {}
    for leaf, array in leaves:
        branches.setdefault(leaf.path[depth], []).append((leaf, array))
    parts = {key: nested(branch, depth + 1) for key, branch in branches.items()}
    if isinstance(first.path[depth], str) or depth in first.numbered:
        return parts
    return tuple(parts.get(place, ()) for place in range(max(map(int, parts)) + 1))
