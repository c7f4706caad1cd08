"""Checks a dataset's episode, and turns it into replay's rows."""

import numpy as np

from actors.envs.reading.masks import MASK
from actors.envs.stepping.stepper import first_episode
from apex.datasets.dataset import Episode, field_name
from apex.given_episode import as_rows
from replay_service.data.leaf import Leaf
from replay_service.data.origin import Origin
from replay_service.data.spec import ACTION_MASK, Columns, is_forbidden, not_finite
from replay_service.data.views import Views

_RECORDED = 2**22 + 1  # A dataset's episodes get their ids as if a collector of this number had made them.
_ROUNDING = 1e-6  # How far a continuous action may pass a bound, as a share of the larger bound.


def recorded_rows(views: Views, episode: Episode, number: int) -> Columns:
    """L + 1 rows, with the actions as a policy would have given them.

    Raises:
        ValueError: the episode is invalid. The message names the field.
    """
    spec = views.spec
    steps = np.size(episode["rewards"])
    if not steps:
        raise ValueError("rewards is empty, and an episode needs a step")
    rewards = _numbers("rewards", episode["rewards"], (steps,))
    observations = {name: _observations(episode, leaf, steps + 1) for name, leaf in spec.observed.items()}
    if spec.mask and (masks := (episode["infos"] or {}).get(MASK)) is not None:
        legal = _numbers(f"infos/{MASK}", masks, (steps + 1, spec.mask.size)) > 0
        observations[ACTION_MASK] = legal.astype(spec.mask.dtype)
    parts = [_actions(episode, leaf, steps) for leaf in spec.action_parts or (spec.action,)]
    actions = spec.to_policy_action(np.hstack(parts))
    if ACTION_MASK in observations and spec.action.kind == "discrete":
        forbidden = is_forbidden(observations[ACTION_MASK][:-1], spec.factors, actions)
        if forbidden.any():
            problem = f"actions holds one that the action mask forbids, at step {forbidden.argmax()}"
            raise ValueError(
                f"{problem}; to ignore infos/{MASK}, set env.action_masks=false" if spec.mask else problem
            )
    terminated = _last_flag(episode, "terminations", steps)
    _last_flag(episode, "truncations", steps)
    rows = as_rows(views, observations, actions, rewards, terminated, first_episode(_RECORDED) + number)
    rows["counted_as"][:] = Origin.RECORDED
    return rows


def _observations(episode: Episode, leaf: Leaf, count: int) -> np.ndarray:
    name, values = _field(episode, "observations", leaf, count)
    if leaf.kind == "discrete":
        _check_bounds(name, values, leaf)
    cast = values.astype(leaf.dtype, copy=False)
    if cast is not values and cast.dtype.kind != "f":
        _refuse_any(name, values, cast != values, f"which is no {leaf.dtype}")
    return cast


def _actions(episode: Episode, leaf: Leaf, steps: int) -> np.ndarray:
    """One part of the actions, checked, as [steps, size]."""
    name, values = _field(episode, "actions", leaf, steps)
    _check_bounds(name, values, leaf)
    return values.reshape(steps, -1)


def _last_flag(episode: Episode, name: str, steps: int) -> bool:
    flags = _numbers(name, episode[name], (steps,))
    if flags[:-1].any():
        raise ValueError(f"{name} is set at step {np.flatnonzero(flags)[0]}, and the episode goes on")
    return bool(flags[-1])


def _field(episode: Episode, root: str, leaf: Leaf, count: int) -> tuple[str, np.ndarray]:
    name = field_name(root, leaf)
    values = episode[root]
    try:
        for key in leaf.path:
            values = values[key]
    except LookupError:
        raise ValueError(f"{name} is missing") from None
    return name, _numbers(name, values, (count, *leaf.shape))


def _numbers(name: str, given: object, shape: tuple[int, ...]) -> np.ndarray:
    values = np.asarray(given)
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} should hold numbers, not {values.dtype}")
    if values.shape != shape:
        raise ValueError(f"{name} should have shape {shape}, not {values.shape}")
    if bad := not_finite({name: values}):
        raise ValueError(f"{name} is {bad[2]} at step {bad[1]}, and should be finite")
    return values


def _check_bounds(name: str, values: np.ndarray, leaf: Leaf) -> None:
    low, high = leaf.bounds()
    flat = values.reshape(len(values), -1)
    is_whole = np.dtype(leaf.dtype).kind != "f"
    slack = 0 if is_whole else _ROUNDING * np.maximum(abs(low), abs(high))
    outside = (flat < low - slack) | (flat > high + slack)
    if outside.any():
        element = np.argwhere(outside)[0, 1]
        _refuse_any(name, flat, outside, f"outside its bounds, {low[element]:g} to {high[element]:g}")
    if is_whole and flat.dtype.kind == "f":
        _refuse_any(name, flat, flat % 1 != 0, "which is no whole number")


def _refuse_any(name: str, values: np.ndarray, is_bad: np.ndarray, why: str) -> None:
    if is_bad.any():
        at = tuple(np.argwhere(is_bad)[0])
        raise ValueError(f"{name} holds {values[at]!s} at step {at[0]}, {why}")
