"""An environment's spaces as plain data, so that only `actors` needs Gymnasium."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

Columns = dict[str, np.ndarray]

ACTION_MASK = "obs/action_mask"
_LARGEST = float(np.finfo(np.float32).max)
_SMALLEST_IMAGE = 5
_SMALLEST_PLANE = 36  # A smaller plane, unless of bytes, is likelier a table.


class Leaf(BaseModel):
    """One array of an observation, or the action.

    `low` and `high` are inclusive and flat; a single value stands for every element.
    A `discrete` element is one of the whole numbers between its bounds.
    """

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")

    kind: Literal["box", "discrete"]
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...] = (-math.inf,)
    high: tuple[float, ...] = (math.inf,)
    path: tuple[str | int, ...] = ()  # The Dict keys and Tuple places that lead here.
    numbered: tuple[int, ...] = ()  # The depths at which a number in `path` is a Dict's key.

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
        if self.kind == "discrete":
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
        bounds = f" from {list(self.low)} to {list(self.high)}" if with_bounds else ""
        return f"{self.kind} {self.dtype} of shape {self.shape}{bounds}"


class Spec(BaseModel):
    """All that a policy must know of its environment, and what stands between the two.

    A Dict or Tuple action has its leaves in `action_parts`, and `action` is then all their elements in a row.

    Attributes:
        mask: an action mask that comes beside the observation. It is a column, but no input of a network.
        joint_mask: read `mask` over the action's combinations, where a mask by element has the same length.
        guards_mask: an agent replaces a policy's action that the mask forbids.
    """

    model_config = ConfigDict(frozen=True)

    observation: tuple[Leaf, ...]
    action: Leaf
    action_parts: tuple[Leaf, ...] = ()
    views: dict[str, int | str] = {}
    connectors: tuple[str, ...] = ()
    mask: Leaf | None = None
    joint_mask: bool = False
    guards_mask: bool = False

    @cached_property
    def leaves(self) -> dict[str, Leaf]:
        """The observation's leaves, and the mask that comes beside it."""
        return self.observed | ({ACTION_MASK: self.mask} if self.mask else {})

    @cached_property
    def observed(self) -> dict[str, Leaf]:
        """The observation's leaves by column name: `obs`, or `obs/image`, `obs/0`, ..."""
        return {"/".join(["obs", *map(str, leaf.path)]): leaf for leaf in self.observation}

    @cached_property
    def images(self) -> dict[str, Leaf]:
        """Those of the observation's leaves that are images."""
        return {name: leaf for name, leaf in self.observed.items() if leaf.is_image and name != ACTION_MASK}

    @cached_property
    def policy_action(self) -> Leaf:
        """The action as a policy gives it and replay holds it.

        That is one index over all combinations of a discrete action, or a vector in [-1, 1].
        """
        if self.action.kind == "box":
            return Leaf(kind="box", shape=(self.action.size,), dtype="float32", low=(-1,), high=(1,))
        count = math.prod(self.action.choices())
        return Leaf(kind="discrete", shape=(), dtype="int64", low=(0,), high=(count - 1,))

    @cached_property
    def factors(self) -> tuple[int, ...]:
        """The sizes of a discrete action's separate choices. A mask over all combinations makes them one."""
        choices = self.action.choices()
        if self.mask and self.mask.size == sum(choices) and not self.joint_mask:
            return choices
        mask = self.leaves.get(ACTION_MASK)
        return (math.prod(choices),) if mask and mask.shape == (math.prod(choices),) else choices

    @property
    def mask_fits_both_readings(self) -> bool:
        """Whether a mask by element is as long as one over the combinations, as for two by two."""
        mask = self.leaves.get(ACTION_MASK)
        choices = self.action.choices() if mask and self.action.kind == "discrete" else ()
        return mask is not None and len(choices) > 1 and mask.size == sum(choices) == math.prod(choices)

    def with_mask(self, mask: Leaf | None, joint: bool) -> "Spec":
        """A copy with this mask beside the observation. `joint` counts only if both readings fit."""
        fields = self.model_dump() | {"mask": mask}  # A copy would keep the cached properties.
        is_joint = joint and mask is not None and Spec.model_validate(fields).mask_fits_both_readings
        return Spec.model_validate(fields | {"joint_mask": is_joint})

    def flatten(self, observation: Any, single: bool = False) -> Columns:
        """Copy a batch of observations into columns; or a `single` one, checked, as a batch of one."""
        if single:
            return {name: values[None] for name, values in self._copied(observation, True).items()}
        return self._copied(observation, False)

    def conformed(self, observation: Any) -> Any:
        """A checked copy of one observation, in the dtypes of its space."""
        return self.nest(self._copied(observation, True))

    def write(self, observation: Any, columns: Columns, row: int) -> None:
        """Put one observation, checked, into a row of columns."""
        if len(columns) == 1 and type(observation) is np.ndarray and "obs" in columns:
            column = columns["obs"]
            if observation.dtype == column.dtype and observation.shape == column.shape[1:]:
                column[row] = observation
                return
        for name, values in self._copied(observation, True).items():
            columns[name][row] = values

    def _copied(self, observation: Any, single: bool) -> Columns:
        columns = {}
        for name, leaf in self.observed.items():
            try:
                given = as_array(_at(observation, leaf.path))
                if single and given.shape != leaf.shape:
                    raise ValueError(f"its shape is {given.shape}")
                columns[name] = given.copy() if given.dtype == leaf.dtype else _cast(given, leaf.dtype)
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                cause = f"there is no key {error}" if isinstance(error, KeyError) else error
                expected = f"{leaf.dtype} numbers of shape {leaf.shape}"
                raise ValueError(f"{name} should be {expected}: {cause}") from None
        return columns

    def cut_action(self, actions: Any) -> list[Any]:
        """Split a batch of `action`, an array or a tensor, into the `action_parts`, without casting them."""
        parts = []
        start = 0
        for leaf in self.action_parts:
            part = actions[:, start : (start := start + leaf.size)].reshape(-1, *leaf.shape)
            parts.append(
                part.round() if self.action.kind == "box" and np.dtype(leaf.dtype).kind != "f" else part
            )
        return parts

    def nest_action(self, actions: np.ndarray) -> Any:
        """A batch of `action`, as the environment takes it."""
        if not self.action_parts:
            return actions
        parts = zip(self.action_parts, self.cut_action(actions), strict=True)
        return _nest([(leaf, part.astype(leaf.dtype)) for leaf, part in parts])

    def flatten_action(self, actions: Any) -> np.ndarray:
        """Undo `nest_action`."""
        if not self.action_parts:
            return np.asarray(actions)
        return np.hstack([np.reshape(_at(actions, leaf.path), (-1, leaf.size)) for leaf in self.action_parts])

    def action_at(self, actions: Any, index: int) -> Any:
        """One of a batch of the environment's actions."""
        if not self.action_parts:
            return actions[index]
        return _nest([(leaf, _at(actions, leaf.path)[index]) for leaf in self.action_parts])

    def nest(self, columns: Mapping[str, np.ndarray], prefix: str = "") -> Any:
        """Undo `flatten`."""
        return _nest([(leaf, columns[prefix + name]) for name, leaf in self.observed.items()])


def as_array(value: Any) -> np.ndarray:
    """As `np.asarray`, but it also takes a torch tensor that is on a GPU or has a gradient."""
    return np.asarray(value.numpy(force=True) if hasattr(value, "requires_grad") else value)


def _at(nested: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        nested = nested[key]
    return nested


def _cast(given: np.ndarray, dtype: str) -> np.ndarray:
    """Floats may be rounded. Whole numbers must keep their values."""
    if np.dtype(dtype).kind == "f":
        return given.astype(dtype)
    with np.errstate(invalid="ignore"):
        cast = given.astype(dtype)
    if (changed := cast != given).any():
        raise ValueError(f"it holds {given[changed][0]}")
    return cast


def _nest(leaves: list[tuple[Leaf, np.ndarray]], depth: int = 0) -> Any:
    first, array = leaves[0]
    if len(first.path) == depth:
        return array
    branches: dict[str | int, list[tuple[Leaf, np.ndarray]]] = {}
    for leaf, array in leaves:
        branches.setdefault(leaf.path[depth], []).append((leaf, array))
    nested = {key: _nest(branch, depth + 1) for key, branch in branches.items()}
    if isinstance(first.path[depth], str) or depth in first.numbered:
        return nested
    return tuple(nested.get(place, ()) for place in range(max(map(int, nested)) + 1))


def strides(choices: tuple[int, ...]) -> list[int]:
    """What each element of a discrete action counts for in the index of its combination."""
    return [math.prod(choices[place + 1 :]) for place in range(len(choices))]


def random_legal(mask: np.ndarray, factors: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """For each row of an action mask, the index of a legal action, chosen uniformly."""
    scores = np.split(rng.random(mask.shape) + (mask > 0), np.cumsum(factors)[:-1], axis=1)
    return np.stack([part.argmax(axis=1) for part in scores], axis=1) @ strides(factors)


def is_forbidden(mask: np.ndarray, factors: tuple[int, ...], index: np.ndarray) -> np.ndarray:
    """For each row, whether the mask forbids the action. A mask of all zeros forbids nothing."""
    forbidden = np.zeros(len(mask), bool)
    rows = np.arange(len(mask))
    start = 0
    for size, stride in zip(factors, strides(factors), strict=True):
        legal = mask[:, start : (start := start + size)] > 0
        forbidden |= legal.any(axis=1) > legal[rows, index // stride % size]
    return forbidden


def select(columns: Mapping[str, np.ndarray], which: Any) -> Columns:
    """The same rows of every column."""
    return {name: column[which] for name, column in columns.items()}


def group(columns: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """The columns whose names start with `prefix`, without it."""
    return {name[len(prefix) :]: value for name, value in columns.items() if name.startswith(prefix)}


def take(column: np.ndarray, places: np.ndarray) -> np.ndarray:
    """`ndarray.take` is the faster on whole rows, but would first copy all of an interleaved column."""
    return column[places] if column.ndim == 1 else column.take(places, axis=0)


def not_finite(columns: Columns) -> tuple[str, int, float] | None:
    """The first column with a value that is not finite in float32, its row, and the value."""
    for name, values in columns.items():
        if values.dtype.kind == "f":
            good = np.isfinite(values) if values.itemsize <= 4 else np.abs(values) <= _LARGEST
            if np.count_nonzero(good) < values.size:
                at = np.argwhere(~good)[0]
                return name, int(at[0]), float(values[tuple(at)])
    return None
