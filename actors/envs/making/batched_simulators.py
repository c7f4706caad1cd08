"""Simulators in the manner of Isaac Lab, which step a batch and are no Gymnasium vector environment."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.envs.reading.tensors import skip_checker
from apex_plumbing.sections import ConfigError

_OF_A_BATCH = ("num_envs", "single_observation_space", "single_action_space")


def is_batched(env: Any) -> bool:
    inner = getattr(env, "unwrapped", env)
    return not isinstance(env, VectorEnv) and all(hasattr(inner, name) for name in _OF_A_BATCH)


class BatchedSimulator(VectorEnv[Any, Any, Any]):
    """It resets within the step that ends an episode, unless its metadata says otherwise."""

    def __init__(self, simulator: Any) -> None:
        inner = getattr(simulator, "unwrapped", simulator)
        if any(kind.__module__.startswith("mani_skill.envs") for kind in type(inner).__mro__):
            raise ConfigError("env.id: ManiSkill resets only under its ManiSkillVectorEnv, so return that")
        skip_checker(simulator)
        self._simulator = simulator
        find = simulator.get_wrapper_attr if isinstance(simulator, gym.Env) else simulator.__getattribute__
        self.num_envs, self.single_observation_space, actions = map(find, _OF_A_BATCH)
        self.single_action_space = _bounded(actions)
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP} | getattr(simulator, "metadata", {})
        self._takes_seed = bool({"seed", "kwargs"} & inspect.signature(simulator.reset).parameters.keys())

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        given: dict[str, Any] = {"seed": seed % 2**31} if self._takes_seed and seed is not None else {}
        result = self._simulator.reset(**given, **({"options": options} if options else {}))
        has_extras = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)
        return result if has_extras else (result, {})

    def step(self, actions: Any) -> Any:
        """With one flag, the stepper finds the time limits among the extras."""
        obs, reward, *flags, extras = self._simulator.step(actions)
        terminated, truncated = flags if len(flags) == 2 else (flags[0], np.zeros(self.num_envs, bool))
        return obs, reward, terminated, truncated, extras

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(getattr(self._simulator, "unwrapped", self._simulator), method)(*args, **kwargs)

    def render(self) -> Any:
        return (self._simulator.render(),)

    def close_extras(self, **kwargs: Any) -> None:
        if hasattr(self._simulator, "close"):
            self._simulator.close()


def _bounded(space: Any) -> Any:
    """Such simulators declare no bounds, and scale the actions themselves."""
    if not isinstance(space, Box) or np.isfinite(space.low).any() or np.isfinite(space.high).any():
        return space
    warnings.warn(
        "the simulator's actions have no bounds, so they are kept from -1 to 1. For another range, give its "
        "single_action_space that range",
        stacklevel=2,
    )
    return Box(-1, 1, space.shape, np.float32)
