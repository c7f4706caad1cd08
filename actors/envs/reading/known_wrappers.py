"""Gymnasium's wrappers that other libraries' users bring along, and that need care here."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import vector

from actors.envs.reading.methods import instances, layers
from actors.envs.reading.spaces import one_number
from apex_plumbing.sections import ConfigError
from replay_service.data.leaf import as_array

_NORMALIZING = (wrappers.NormalizeObservation, vector.NormalizeObservation)
_RESCALING = (wrappers.NormalizeReward, wrappers.ClipReward, vector.NormalizeReward, vector.ClipReward)


def action_space_of(envs: VectorEnv[Any, Any, Any]) -> gym.Space[Any]:
    """The action space beneath any `ClipAction`, since that wrapper declares infinite bounds."""
    space = envs.single_action_space
    for layer in _all_layers(envs):
        if isinstance(layer, wrappers.ClipAction) and layer.action_space == space:
            space = layer.env.action_space
        elif isinstance(layer, vector.ClipAction) and layer.single_action_space == space:
            space = layer.env.single_action_space
    return space


def refuse_untrue_scores(envs: VectorEnv[Any, Any, Any]) -> None:
    """Refuse the wrappers under which reported returns would not be those that the saved agent earns."""
    moves = any(isinstance(layer, _NORMALIZING) and layer.update_running_mean for layer in _all_layers(envs))
    if isinstance(inner := envs.unwrapped, AsyncVectorEnv):
        # Its wrappers live in other processes. An environment's text names them, as in <ClipReward<...>>.
        names = " ".join(inner.call("__str__"))
        if "<NormalizeReward<" in names or "<ClipReward<" in names:
            raise ConfigError(
                "env.id: NormalizeReward or ClipReward runs inside the processes of an AsyncVectorEnv, "
                "where the true rewards cannot be read. Put its twin from gymnasium.wrappers.vector around "
                "the vector environment, or name a single environment. (env.true_scores=false allows it.)"
            )
        if "<NormalizeObservation<" in names:
            moves |= any(inner.get_attr("update_running_mean"))
    if moves:
        raise ConfigError(
            "env.wrappers: NormalizeObservation keeps statistics in each environment that are not saved, so "
            "the agent would act differently in evaluation and after loading. Remove it: algo.normalize_obs "
            "does the same inside the agent, and is on by default. (env.true_scores=false allows it.)"
        )


def tap_rewards(envs: VectorEnv[Any, Any, Any]) -> Callable[[np.ndarray], np.ndarray] | None:
    """If wrappers rescale rewards: a function that gives the environments' own, since its last call.

    The function takes a flag for each environment. It skips the unflagged ones, which are busy in a thread.
    """
    if taps := [tap for env in instances(envs) if (tap := _tap(env, _Tap))]:
        if len(taps) < envs.num_envs:
            raise ValueError("only some instances of the environment rescale their rewards")
        return lambda flags: np.array([tap.take() if flags[env] else 0.0 for env, tap in enumerate(taps)])
    whole = _tap(envs, _VectorTap)
    return (lambda _: whole.take()) if whole else None


def _all_layers(envs: VectorEnv[Any, Any, Any]) -> list[Any]:
    return [layer for env in (envs, *instances(envs)[:1]) for layer in layers(env)]


def _tap(env: Any, kind: Callable[[Any], Any]) -> Any:
    if rescaling := [layer for layer in layers(env) if isinstance(layer, _RESCALING)]:
        innermost: Any = rescaling[-1]
        innermost.env = kind(innermost.env)
        return innermost.env
    return None


class _Tap(gym.Wrapper[Any, Any, Any, Any]):
    _sum = 0.0

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._sum += one_number(result[1])
        return result

    def take(self) -> float:
        taken = self._sum
        self._sum = 0.0
        return taken


class _VectorTap(VectorWrapper):
    _sum: Any = 0.0

    def step(self, actions: Any) -> Any:
        result = self.env.step(actions)
        self._sum = self._sum + as_array(result[1]).reshape(self.num_envs)
        return result

    def take(self) -> Any:
        taken = self._sum
        self._sum = 0.0
        return taken
