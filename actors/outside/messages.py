"""Reads and checks what a simulator sends. docs/protocol.md is the contract."""

import json
import re
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from actors.agent import with_mask_inside
from actors.envs.reading.costs import read_costs
from replay_service.data.entities import padded_mask
from replay_service.data.leaf import Leaf, nested
from replay_service.data.spec import ACTION_MASK, Columns, Spec

DEEPEST = 32  # Lists and objects within each other.
_LARGEST = 1e30  # Replay sums rewards in float32.
_ROUNDING = 1e-6  # How far a corrected action may pass a bound, as a share of its range.
_LEAST_BYTES = 2**20
_BYTES_A_NUMBER = 32
_KEYS = ("obs", "reward", "terminated", "truncated", "info", "mask", "action")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+(?:"|\\?$)', re.DOTALL)
_NESTING = np.zeros(256, np.int8)
_NESTING[list(b"[{")] = 1
_NESTING[list(b"]}")] = -1


class BadMessage(ValueError):
    """Its text is the reply's `error`."""


class Message(NamedTuple):
    """A checked message.

    Attributes:
        obs: the observation's columns and the mask, as a batch of one.
        costs: those of `constraints`, with NaN for a key that `info` lacks.
        action: what was done in place of the last reply, in the policy's form.
    """

    obs: Columns
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    costs: np.ndarray | None
    action: np.ndarray | None

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated


class MessageReader:
    """Reads the messages for one agent's spaces.

    Args:
        needs_rewards: a message must have one, unless it starts an episode.

    Attributes:
        most_bytes: the limit on a message.
    """

    def __init__(self, spec: Spec, needs_rewards: bool) -> None:
        self._spec = spec
        self._needs_rewards = needs_rewards
        numbers = sum(leaf.size for leaf in spec.leaves.values()) + spec.action.size
        self.most_bytes = max(_LEAST_BYTES, _BYTES_A_NUMBER * numbers)
        self._bounds = {
            name: leaf.bounds() for name, leaf in spec.observed.items() if leaf.kind == "discrete"
        }

    def read(self, text: str | bytes, is_first: bool) -> Message:
        try:
            with np.errstate(over="ignore"):
                return self._read(_parsed(text), is_first)
        except (ValueError, OverflowError) as error:
            raise BadMessage(f"{error!s:.500}") from None

    def _read(self, given: dict[str, Any], is_first: bool) -> Message:
        if unknown := [key for key in given if key not in _KEYS]:
            raise ValueError(f"unknown key {unknown[0]!r:.80}; a message may have {', '.join(_KEYS)}")
        if "obs" not in given:
            raise ValueError("obs is missing")
        terminated, truncated = (_flag(given, key) for key in ("terminated", "truncated"))
        if given.get("reward") is None and self._needs_rewards and not is_first:
            raise ValueError(
                "reward is missing. To start an episode, end the last one first, with terminated or truncated"
            )
        reward = _reward(given.get("reward"))
        if not isinstance(info := {} if given.get("info") is None else given["info"], dict):
            raise ValueError("info should be an object")
        if is_first and given.get("action") is not None:
            raise ValueError("action corrects the last reply, and this message starts an episode")
        return Message(
            obs=self._observation(given["obs"], given.get("mask"), terminated, terminated or truncated),
            reward=0.0 if is_first else reward,
            terminated=terminated,
            truncated=truncated and not terminated,
            info=info,
            costs=read_costs(self._spec.costs, {} if is_first else info) if self._spec.costs else None,
            action=None if given.get("action") is None else self._action(given["action"]),
        )

    def _observation(self, obs: Any, mask: Any, terminated: bool, is_last: bool) -> Columns:
        spec = self._spec
        if mask is not None and not spec.mask:
            obs = with_mask_inside(spec, obs, mask)
        parts = [(leaf, _part(obs, leaf, name)) for name, leaf in spec.observed.items()]
        columns = spec.flatten(nested(parts), single=True)
        for name, values in columns.items():
            if values.dtype.kind == "f" and not float(np.abs(values).max()) <= _LARGEST * (1 + _ROUNDING):
                raise ValueError(f"{name} holds a number that is not finite, or is beyond {_LARGEST:g}")
        for name, (low, high) in () if terminated else self._bounds.items():
            values = columns[name].ravel()
            if (outside := (values < low) | (values > high)).any():
                raise ValueError(f"{name} holds {values[outside][0]}, which is outside its space")
        if spec.mask:
            if mask is None and not (spec.is_mask_optional or is_last):
                raise ValueError("mask is missing, and this agent learns with its environment's action mask")
            columns[ACTION_MASK] = self._mask(mask, spec.mask)[None]
        return columns

    def _mask(self, given: Any, leaf: Leaf) -> np.ndarray:
        """It may be flat, or have a list for each part of the action."""
        if given is None:
            return np.ones(leaf.size, leaf.dtype)
        is_in_parts = isinstance(given, list) and bool(given) and isinstance(given[0], list)
        flags = (
            np.concatenate([_numbers(part, "mask").ravel() for part in (given if is_in_parts else [given])])
            > 0
        )
        choices = self._spec.action.choices()
        if self._spec.picks:
            flags = padded_mask(flags, leaf.size)
        elif (
            len(self._spec.factors) == 1
            and flags.size == sum(choices)
            and (is_in_parts or flags.size != leaf.size)
        ):
            flags = reduce(np.logical_and.outer, np.split(flags, np.cumsum(choices)[:-1])).ravel()
        if flags.size != leaf.size:
            raise ValueError(f"mask has {flags.size} entries, and should have {leaf.size}")
        return flags.astype(leaf.dtype)

    def _action(self, given: Any) -> np.ndarray:
        spec = self._spec
        if spec.connectors:
            raise ValueError("action cannot be taken in, since the run's connectors cannot be undone")
        parts = []
        for leaf in spec.action_parts or (spec.action,):
            values = _part(given, leaf, "action")
            if values.shape != leaf.shape:
                raise ValueError(f"action has shape {values.shape}, and should have {leaf.shape}")
            values = values.ravel().astype(float)
            low, high = leaf.bounds()
            is_whole = np.dtype(leaf.dtype).kind != "f"
            slack = 0 if is_whole else _ROUNDING * (high - low)
            if not ((values >= low - slack) & (values <= high + slack)).all() or (
                is_whole and (values % 1).any()
            ):
                raise ValueError("action is outside its space")
            parts.append(values)
        return spec.to_policy_action(np.concatenate(parts)[None])[0]


def as_json(reply: dict[str, Any]) -> str:
    return json.dumps(reply, default=lambda array: array.tolist(), allow_nan=False)


def _parsed(text: str | bytes) -> dict[str, Any]:
    if not isinstance(text, str):
        raise ValueError("a message is JSON in a text frame, and this frame is binary")
    if text.count("[") + text.count("{") > DEEPEST:
        characters = np.frombuffer(_STRING.sub("", text).encode(errors="replace"), np.uint8)
        if _NESTING[characters].cumsum().max(initial=0) > DEEPEST:
            raise ValueError(f"the message is nested over the limit of {DEEPEST} levels")
    try:
        given = json.loads(text)
    except ValueError as error:
        raise ValueError(f"the message is no JSON: {error}") from None
    if not isinstance(given, dict):
        raise ValueError('a message is an object, such as {"obs": [0.1, 0.2]}')
    return given


def _flag(given: dict[str, Any], key: str) -> bool:
    if given.get(key) not in (True, False, None):
        raise ValueError(f"{key} should be true or false")
    return bool(given.get(key))


def _reward(given: Any) -> float:
    if given is not None and not (isinstance(given, int | float) and abs(given) <= _LARGEST):
        raise ValueError(f"reward should be one finite number, within {_LARGEST:g}")
    return float(given or 0)


def _part(whole: Any, leaf: Leaf, name: str) -> Any:
    """A leaf's values. JSON's keys are all text, even where the space's are numbers."""
    for key in leaf.path:
        if isinstance(whole, dict) and str(key) in whole:
            whole = whole[str(key)]
        elif isinstance(whole, list) and isinstance(key, int) and 0 <= key < len(whole):
            whole = whole[key]
        else:
            raise ValueError(f"{name} has no part {key!r}")
    return whole if leaf.kind == "set" else _numbers(whole, name)


def _numbers(given: Any, name: str) -> np.ndarray:
    try:
        values = np.asarray(given)
    except ValueError:
        raise ValueError(f"{name} holds lists of unequal lengths") from None
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} should hold only numbers")
    return values
