"""An environment's spaces as plain data, so that only `actors` needs Gymnasium."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

from replay_service.data.entities import Padded, padded, unpadded
from replay_service.data.leaf import Leaf, as_array, exactly_as, nested, part_at

Columns = dict[str, np.ndarray]

ACTION_MASK = "obs/action_mask"
# Of an action's parts. An output for each of so few costs little, and can hold any interplay of the parts.
FEW_COMBINATIONS = 64
_LARGEST = float(np.finfo(np.float32).max)


class Spec(BaseModel):
    """All that a policy must know of its environment, and what stands between the two.

    A Dict or Tuple action has its leaves in `action_parts`, and `action` is then all their elements in a row.

    Attributes:
        mask: an action mask that comes beside the observation. It is a column, but no input of a network.
        joint_mask: read `mask` over the action's combinations, where a mask by element has the same length.
        is_mask_optional: an observation may come without `mask`, and then allows every action.
        guards_mask: an agent replaces a policy's action that the mask forbids.
        picks: the column of the set whose entities the action chooses among.
        team: by column, what a central critic sees of a cooperative game. They are all privileged.
        costs: the keys of `constraints`.
    """

    model_config = ConfigDict(frozen=True)

    observation: tuple[Leaf, ...]
    action: Leaf
    action_parts: tuple[Leaf, ...] = ()
    views: dict[str, int | str] = {}
    connectors: tuple[str, ...] = ()
    mask: Leaf | None = None
    joint_mask: bool = False
    is_mask_optional: bool = False
    guards_mask: bool = False
    picks: str | None = None
    team: dict[str, Leaf] = {}
    costs: tuple[str, ...] = ()

    @cached_property
    def leaves(self) -> dict[str, Leaf]:
        """The observation's leaves, and what comes beside it: a mask, and the team's."""
        return self.observed | ({ACTION_MASK: self.mask} if self.mask else {}) | self.team

    @cached_property
    def observed(self) -> dict[str, Leaf]:
        """The observation's leaves by column name: `obs`, or `obs/image`, `obs/0`, ..."""
        return {"/".join(["obs", *map(str, leaf.path)]): leaf for leaf in self.observation}

    @cached_property
    def images(self) -> dict[str, Leaf]:
        """Those of the observation's leaves that are images."""
        return {name: leaf for name, leaf in self.observed.items() if leaf.is_image and name != ACTION_MASK}

    @property
    def has_one_choice(self) -> bool:
        """Whether an action is discrete and of one part, so that all of them can be tried in turn."""
        return self.action.kind == "discrete" and len(self.factors) == 1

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
        is_joint = joint and mask is not None and self.changed(mask=mask).mask_fits_both_readings
        return self.changed(mask=mask, joint_mask=is_joint)

    def changed(self, **fields: Any) -> "Spec":
        """A copy. That of `model_copy` would keep the cached properties."""
        return Spec.model_construct(**{name: getattr(self, name) for name in Spec.model_fields} | fields)

    def for_acting(self) -> "Spec":
        """Without what only critics see."""
        seen = tuple(leaf for leaf in self.observation if not leaf.privileged)
        return self.changed(observation=seen, team={}) if self.team or seen != self.observation else self

    def legal(self, columns: Mapping[str, Any]) -> Any:
        """The action mask of these rows, which may be arrays or tensors; None if there is no mask.

        An action that picks an entity is legal only if that entity is there.
        """
        mask = columns.get(ACTION_MASK)
        if self.picks is None:
            return mask
        is_there = columns[self.picks][..., 0] > 0
        return is_there if mask is None else is_there & (mask > 0)

    def flatten(self, observation: Any, single: bool = False) -> Columns:
        """Copy a batch of observations into columns; or a `single` one, checked, as a batch of one."""
        if single:
            return {name: values[None] for name, values in self._copied(observation, True).items()}
        return self._copied(observation, False)

    def conformed(self, observation: Any) -> Any:
        """A checked copy of one observation, in the dtypes of its space."""
        return self.nest_padded(self._copied(observation, True))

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
                if leaf.kind == "set":
                    columns[name] = padded(part_at(observation, leaf.path), leaf, single)
                    continue
                given = as_array(part_at(observation, leaf.path))
                if single and given.shape != leaf.shape:
                    raise ValueError(f"its shape is {given.shape}")
                columns[name] = given.copy() if given.dtype == leaf.dtype else exactly_as(given, leaf.dtype)
            except (LookupError, TypeError, ValueError, OverflowError) as error:
                cause = f"there is no key {error}" if isinstance(error, KeyError) else error
                numbers = f"{leaf.dtype} numbers of shape {leaf.shape}"
                expected = leaf.in_words(with_bounds=False) if leaf.kind == "set" else numbers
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
        return nested([(leaf, part.astype(leaf.dtype)) for leaf, part in parts])

    def flatten_action(self, actions: Any) -> np.ndarray:
        """Undo `nest_action`."""
        if not self.action_parts:
            return np.asarray(actions)
        return np.hstack(
            [np.reshape(part_at(actions, leaf.path), (-1, leaf.size)) for leaf in self.action_parts]
        )

    def to_policy_action(self, actions: np.ndarray) -> np.ndarray:
        """From the environment's actions [N, size] to the form of `policy_action`."""
        low, high = self.action.bounds()
        if self.action.kind == "discrete":
            return (actions.astype(np.int64) - low.astype(np.int64)) @ np.array(
                strides(self.action.choices())
            )
        half = np.where(high > low, (high - low) / 2, 1)
        return ((actions - (low + high) / 2) / half).clip(-1, 1).astype(np.float32)

    def action_at(self, actions: Any, index: int) -> Any:
        """One of a batch of the environment's actions."""
        if not self.action_parts:
            return actions[index]
        return nested([(leaf, part_at(actions, leaf.path)[index]) for leaf in self.action_parts])

    def nest(self, columns: Mapping[str, np.ndarray], prefix: str = "") -> Any:
        """Undo `flatten`."""
        found = [(leaf, columns[prefix + name]) for name, leaf in self.observed.items()]
        return nested([(leaf, unpadded(part, leaf) if leaf.entity else part) for leaf, part in found])

    def nest_padded(self, columns: Mapping[str, np.ndarray]) -> Any:
        """As `nest`, for `flatten` alone to read. It holds the columns themselves, even those of sets."""
        found = [(leaf, columns[name]) for name, leaf in self.observed.items()]
        return nested([(leaf, Padded(part) if leaf.entity else part) for leaf, part in found])


def strides(choices: tuple[int, ...]) -> list[int]:
    """What each element of a discrete action counts for in the index of its combination."""
    return [math.prod(choices[place + 1 :]) for place in range(len(choices))]


def choices_in(index: np.ndarray, factors: tuple[int, ...]) -> np.ndarray:
    """[N, factors]: what each of N indices chooses for each element."""
    return index[:, None] // np.array(strides(factors)) % np.array(factors)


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
    if isinstance(which, np.ndarray) and which.dtype == bool and which.ndim == 1:
        places = np.flatnonzero(which)  # A mask would be searched again for each column.
        return {name: take(column, places) for name, column in columns.items()}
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
