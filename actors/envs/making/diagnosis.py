"""Says how an environment breaks Gymnasium's interface. Gymnasium's own errors for that name no cause."""

import inspect
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import gymnasium as gym

from actors.envs.reading.spaces import LeafRules, describe
from replay_service.data.leaf import as_array

OLD_API = (
    "follows the old Gym API. Under the Gymnasium API, it subclasses gymnasium.Env, reset(seed=, options=) "
    "returns (obs, info) and step returns (obs, reward, terminated, truncated, info)"
)
_SEVERAL_REWARDS = (
    "a reward is one number. If each is an agent's, make it a PettingZoo environment: see "
    "docs/multi-agent.md. If they are one agent's aims, add them up in a wrapper"
)


def diagnose(env: gym.Env[Any, Any], rules: LeafRules) -> str | None:
    """Reset and step the bare environment, then its wrappers. None if the fault lies elsewhere."""
    for layer in env.unwrapped, env:
        with suppress(Exception):  # The caller reports the errors that the environment itself raises.
            if problem := _problem(layer, rules):
                return problem
    return None


def in_words(error: BaseException) -> str:
    """An error with no message, as from a bare `assert`, is explained by the line that raised it."""
    if str(error).strip():
        return f"{type(error).__name__}: {error}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} at `{frame.line}` in {frame.filename}, line {frame.lineno}"


def _problem(env: gym.Env[Any, Any], rules: LeafRules) -> str | None:
    if missing := [name for name in ("observation_space", "action_space") if not hasattr(env, name)]:
        return f"sets no {' and no '.join(missing)}"
    try:
        inspect.signature(env.reset).bind(seed=0, options=None)
    except TypeError:
        return f"has a reset without seed and options, so it {OLD_API}"
    first: Any = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
        return f"returns no (obs, info) from reset, so it {OLD_API}"
    if problem := _misfit(env, rules, first[0], "reset"):
        return problem
    stepped: Any = env.step(env.action_space.sample())
    if len(stepped) != 5:
        return f"returns {len(stepped)} values from step, so it {OLD_API}"
    if _holds_several(stepped[1]):
        return f"returns several rewards from step, {stepped[1]!r:.80}, and {_SEVERAL_REWARDS}"
    return _misfit(env, rules, stepped[0], "step")


def _holds_several(reward: Any) -> bool:
    return isinstance(reward, Mapping) or as_array(reward).size > 1


def _misfit(env: gym.Env[Any, Any], rules: LeafRules, obs: Any, method: str) -> str | None:
    spec = describe(env.observation_space, env.action_space, rules)
    try:
        spec.flatten(obs, single=True)
    except ValueError as error:
        return f"returns an observation from {method} that is outside its observation_space: {error}"
    return None
