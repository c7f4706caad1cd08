"""Turns an episode that a user gives as arrays into replay's rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from replay_service.data.leaf import Leaf
from replay_service.data.rows import COUNTED_AS_ALL, blank_rows
from replay_service.data.spec import ACTION_MASK, Columns, Spec, not_finite
from replay_service.data.views import Views


def spec_of(obs: Any, action: Any) -> Spec:
    """The spaces, as far as arrays tell them: shapes and dtypes. With no bounds known, all are boxes."""
    if isinstance(action, Mapping):
        raise ValueError("nested actions need their space: make a Collector with this buffer first")
    [action_leaf] = _leaves(np.asarray(action), ())
    return Spec(observation=tuple(_leaves(_stacked(obs), ())), action=action_leaf)


def check_same_arrays(guessed: Spec, wanted: Spec) -> None:
    """Refuse a collector whose arrays differ from those that `spec_of` guessed the spaces from."""

    def arrays(spec: Spec) -> dict[str, str]:
        found = {name: f"{leaf.dtype} {leaf.shape}" for name, leaf in spec.leaves.items()}
        kind = "floats" if np.dtype(spec.action.dtype).kind == "f" else "whole numbers"
        return found | {"action": f"{'nested ' * bool(spec.action_parts)}{kind} {spec.action.shape}"}

    if arrays(guessed) != arrays(wanted):
        raise ValueError(
            f"add_episode gave this buffer {arrays(guessed)}, and the collector has {arrays(wanted)}"
        )


def episode_rows(views: Views, obs: Any, action: Any, reward: Any, terminated: Any, episode: int) -> Columns:
    """Check an episode of L steps, and return its L + 1 rows."""
    spec = views.spec
    rewards = np.asarray(reward, np.float64)
    if rewards.ndim != 1 or not len(rewards):
        raise ValueError(
            f"reward should hold a number for each of 1 or more steps, not shape {rewards.shape}"
        )
    steps = len(rewards)
    observations = spec.flatten(_stacked(obs))
    for name, leaf in spec.observed.items():
        if (shape := observations[name].shape) != (steps + 1, *leaf.shape):
            raise ValueError(
                f"{steps} rewards need {steps + 1} observations, the last one included: "
                f"{name} should have shape {(steps + 1, *leaf.shape)}, not {shape}"
            )
    actions = spec.flatten_action(_stacked(action))
    if actions.shape != (steps, *spec.action.shape):
        raise ValueError(f"action should have shape {(steps, *spec.action.shape)}, not {actions.shape}")
    if bad := not_finite(observations | {"action": actions, "reward": rewards}):
        raise ValueError(f"{bad[0]} is {bad[2]} at step {bad[1]}, and should be finite")
    if np.dtype(spec.action.dtype).kind != "f":
        low, high = spec.action.bounds()
        flat = actions.reshape(steps, -1)
        if (outside := (flat % 1 != 0) | (flat < low) | (flat > high)).any():
            raise ValueError(f"action holds {flat[outside][0]}, which is none of the buffer's actions")
    ends = np.asarray(terminated, bool)
    if ends.shape not in ((), (steps,)) or ends.ravel()[:-1].any():
        raise ValueError("terminated should be one flag, or one for each step with none set before the last")
    return as_rows(views, observations, actions.astype(spec.action.dtype), rewards, bool(ends.any()), episode)


def as_rows(
    views: Views,
    observations: Columns,
    actions: np.ndarray,
    rewards: np.ndarray,
    terminated: bool,
    episode: int,
) -> Columns:
    """L + 1 rows, from arrays that have been checked. `actions` are as replay is to hold them."""
    steps = len(rewards)
    rows = blank_rows(views, steps + 1) | observations
    if views.spec.mask and ACTION_MASK not in observations:  # Every action then counts as legal.
        rows[ACTION_MASK][:] = 1
    rows["action"] = np.concatenate([actions, np.zeros_like(actions[:1])])
    rows["reward"][1:] = rewards
    rows["terminated" if terminated else "truncated"][-1] = True
    rows["step"][:] = rows["tick"][:] = np.arange(steps + 1)
    rows["episode"][:] = episode
    rows["counted_as"][:] = COUNTED_AS_ALL
    return rows


def _stacked(values: Any) -> Any:
    """Turn a list of dicts, or of tuples, into a dict or tuple of lists."""
    if not (isinstance(values, list) and values):
        return values
    if isinstance(values[0], Mapping):
        return {key: _stacked([step[key] for step in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(_stacked(list(part)) for part in zip(*values, strict=True))
    return values


def _leaves(values: Any, path: tuple[str | int, ...]) -> list[Leaf]:
    if isinstance(values, Mapping | tuple):
        parts = values.items() if isinstance(values, Mapping) else enumerate(values)
        return [leaf for key, part in parts for leaf in _leaves(part, (*path, key))]
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"observations and actions should be arrays of numbers, not {values!r:.60}")
    return [Leaf(kind="box", shape=array.shape[1:], dtype=array.dtype.name, path=path)]
