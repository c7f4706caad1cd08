"""A network's inputs, as pure functions of an episode's latest rows.

Acting and replay differ only in where the rows come from: both call `Views.evaluate`.
"""

import difflib
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from apex_plumbing.objects import import_named
from apex_plumbing.sections import ConfigError
from replay_service.data.leaf import Leaf
from replay_service.data.spec import ACTION_MASK, Columns, Spec

BUILT_IN = ("frames", "last_rewards", "last_actions")
MAX_ROWS = 1000

# (column, rows) -> the column's last values, [N, rows, ...], oldest first, zero before the start.
Past = Callable[[str, int], np.ndarray]


@dataclass(frozen=True)
class View:
    """A function of the last `rows` values of some columns. Make one with `view`."""

    function: Callable[[Columns], np.ndarray]
    columns: tuple[str, ...]
    rows: int

    @property
    def __wrapped__(self) -> Callable[[Columns], np.ndarray]:
        return self.function  # Its name is the view's.

    def __call__(self, past: Past, step: np.ndarray) -> np.ndarray:
        return self.function({"step": step} | {name: past(name, self.rows) for name in self.columns})


def view(*, columns: Sequence[str], rows: int) -> Callable[[Callable[[Columns], np.ndarray]], View]:
    """Declare a function of the ongoing episode as an extra input of the network.

    The function gets a dict with an array [N, rows, ...] for each of `columns` (`"obs"`,
    `"obs/key"`, `"reward"`, `"action"`), oldest first and zero before the episode's start, and
    `"step"` [N], the number of actions taken so far. It returns [N, ...], and must be pure.
    """
    return partial(View, columns=tuple(columns), rows=rows)


class Views:
    """Every input of one policy's network: the observation's leaves, then the extra views."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.sources = {
            **spec.leaves,
            "reward": Leaf(kind="box", shape=(), dtype="float32"),
            "action": spec.policy_action,
        }
        self.views: dict[str, View] = {}
        self.inputs: dict[str, Leaf] = {}  # What one row of each input holds.
        self.stacked: dict[str, int] = {}  # Inputs that are [N, rows, ...], and their rows.
        for name, value in spec.views.items():
            check_view(name, value)
        for name, leaf in spec.leaves.items():
            if "frames" in spec.views and name != ACTION_MASK:
                self._stack(name, name, int(spec.views["frames"]), leaf)
            else:
                self.views[name] = View(partial(_newest, name), (name,), 1)
                self.inputs[name] = leaf
        if spec.picks:
            read = tuple(name for name in (spec.picks, ACTION_MASK) if name in spec.leaves)
            self.views[ACTION_MASK] = View(partial(_legal, spec), read, 1)
            self.inputs[ACTION_MASK] = Leaf(kind="box", shape=spec.factors, dtype="bool", low=(0,), high=(1,))
        for name, value in spec.views.items():
            if name == "last_rewards":
                self._stack(name, "reward", int(value), self.sources["reward"])
            elif name == "last_actions":
                self._stack_actions(int(value))
            elif name != "frames":
                self._add_own(name, cast(str, value))
        self.depths: dict[str, int] = {}  # How many past values of each column are read.
        for view in self.views.values():
            for column in view.columns:
                self.depths[column] = max(self.depths.get(column, 0), view.rows)

    def __reduce__(self) -> tuple[type["Views"], tuple[Spec]]:
        return Views, (self.spec,)  # A decorated function cannot be pickled by its name.

    def for_acting(self) -> "Views":
        """Without the inputs that only critics see."""
        spec = self.spec.for_acting()
        return self if spec is self.spec else Views(spec)

    @property
    def lookback(self) -> int:
        """Rows needed before the current one, whose own action is not chosen yet."""
        return max(depth - (column != "action") for column, depth in self.depths.items())

    def evaluate(self, past: Past, step: np.ndarray) -> Columns:
        """The inputs at N rows, where `step` [N] is each row's place in its episode."""
        return {name: view(past, step) for name, view in self.views.items()}

    def blank(self, count: int) -> Columns:
        """Inputs of the right shapes and dtypes."""
        return self.evaluate(partial(self.zeros, count), np.zeros(count, np.int32))

    def zeros(self, count: int, column: str, rows: int) -> np.ndarray:
        """A column's past before anything has happened."""
        leaf = self.sources[column]
        return np.zeros((count, rows, *leaf.shape), leaf.dtype)

    def _stack(self, name: str, column: str, rows: int, leaf: Leaf) -> None:
        self.views[name] = View(operator.itemgetter(column), (column,), rows)
        self.inputs[name] = leaf
        self.stacked[name] = rows

    def _stack_actions(self, rows: int) -> None:
        leaf = self.spec.policy_action
        self._stack("last_actions", "action", rows, leaf)
        if leaf.kind == "discrete":
            self.views["last_actions"] = View(_actions_from_one, ("action",), rows)
            self.inputs["last_actions"] = leaf.model_copy(update={"low": (1,), "high": (leaf.high[0] + 1,)})

    def _add_own(self, name: str, path: str) -> None:
        key = f"views.{name}"
        own = import_named(path, key)
        if not isinstance(own, View):
            raise ConfigError(f"{key}: decorate {path} with @apex.view(columns=[...], rows=N)")
        if unknown := set(own.columns) - set(self.sources):
            raise ConfigError(f"{key} reads {sorted(unknown)}; the columns are {list(self.sources)}")
        if hidden := [column for column in own.columns if self.sources[column].privileged]:
            raise ConfigError(f"{key} reads {hidden[0]}, which is privileged, and a view feeds the policy")
        _check_rows(key, own.rows)
        count = 3
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(own(partial(self.zeros, count), np.zeros(count, np.int32)), np.float32)
        except Exception as error:
            raise ConfigError(f"{key}: {path} failed on an episode's first row: {error!r}") from error
        if result.shape[:1] != (count,):
            raise ConfigError(f"{key}: {path} should return [N, ...]; for N={count} it gave {result.shape}")
        if not np.isfinite(result).all():
            raise ConfigError(f"{key}: {path} is not finite on the zeros that pad an episode's start")
        self.views[name] = View(partial(_as_float32, own.function), own.columns, own.rows)
        self.inputs[name] = Leaf(kind="box", shape=result.shape[1:], dtype="float32")


def check_view(name: str, value: int | str) -> None:
    if name in BUILT_IN:
        _check_rows(f"views.{name}", value)
    elif not isinstance(value, str):
        near = "".join(f" Did you mean views.{hit}?" for hit in difflib.get_close_matches(name, BUILT_IN, 1))
        raise ConfigError(
            f"views.{name} is none of {', '.join(BUILT_IN)}, and names no module:function.{near}"
        )
    elif not name.isidentifier() or name == "obs":
        raise ConfigError(f"views.{name}: name a view with letters, digits and underscores, and not obs")


def _check_rows(key: str, rows: object) -> None:
    if type(rows) is not int or not 1 <= rows <= MAX_ROWS:
        raise ConfigError(f"{key}: the number of rows should be from 1 to {MAX_ROWS}, not {rows!r}")


def _newest(column: str, past: Columns) -> np.ndarray:
    return past[column][:, 0]


def _legal(spec: Spec, past: Columns) -> np.ndarray:
    return np.asarray(spec.legal(past)[:, 0])


def _actions_from_one(past: Columns) -> np.ndarray:
    """Count actions from 1, so that padding differs from the first action and encodes as zeros."""
    actions = past["action"]
    taken: np.ndarray = np.arange(actions.shape[1], 0, -1) <= past["step"][:, None]
    return np.add(actions, taken)


def _as_float32(function: Callable[[Columns], np.ndarray], past: Columns) -> np.ndarray:
    return np.asarray(function(past), np.float32)
