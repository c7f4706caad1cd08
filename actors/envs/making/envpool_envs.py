"""EnvPool's environments, as a Gymnasium vector environment that a reset can seed."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.envs.making.library_names import check_listed
from apex_plumbing.sections import ConfigError

PREFIX = "envpool/"
PRIVILEGED = "privileged_state"  # The part of a robot's observation that no real one could sense.
_SEEDS = 2**31 - 1
_OURS_TO_SET = {"num_envs": "actors.envs", "batch_size": "actors.envs", "seed": "seed", "env_seed": "seed"}
_UNTRUE = {"episodic_life": "ends an episode at each lost life", "reward_clip": "clips the rewards"}


def check_settings(name: str, kwargs: Mapping[str, Any], true_scores: bool) -> None:
    import envpool

    check_listed("EnvPool", PREFIX, name, envpool.list_all_envs())
    for key in sorted(_OURS_TO_SET.keys() & kwargs.keys()):
        raise ConfigError(f"env.kwargs.{key} cannot apply to EnvPool here: set {_OURS_TO_SET[key]}")
    for key, effect in _UNTRUE.items():
        if true_scores and kwargs.get(key):
            raise ConfigError(
                f"env.kwargs.{key} {effect}, so returns would not be the game's score. Remove it; "
                "algo.reward_clip clips for training alone. (env.true_scores=false allows it.)"
            )


class Pool(VectorEnv[Any, Any, Any]):
    """EnvPool takes its seeds only when it is built, so a seeded reset builds it anew."""

    def __init__(self, name: str, /, num_envs: int, **kwargs: Any) -> None:
        import envpool

        self.num_envs = num_envs
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        self._name = name
        self._kwargs = kwargs
        self._pool: Any = None
        with warnings.catch_warnings(action="ignore"):  # Gymnasium remarks on the precision of its bounds.
            spec = envpool.make_spec(name, **kwargs)
            self.single_observation_space = _with_true_bounds(spec.gymnasium_observation_space)
            self.single_action_space = spec.gymnasium_action_space
        if spec.config.max_num_players > 1:
            raise ConfigError(f"env.id: {PREFIX}{name} has several players; name a PettingZoo game instead")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        import envpool

        if seed is not None or self._pool is None:
            self.close_extras()
            first = int(self.np_random.integers(_SEEDS)) if seed is None else seed
            seeds = [(first + env) % _SEEDS for env in range(self.num_envs)]
            with warnings.catch_warnings(action="ignore"):
                self._pool = envpool.make_gymnasium(
                    self._name, num_envs=self.num_envs, seed=seeds, **self._kwargs
                )
                return self._pool.reset()  # It makes its spaces now.
        return self._pool.reset()

    def step(self, actions: Any) -> Any:
        return self._pool.step(actions)

    def render(self) -> Any:
        return tuple(self._pool.render())

    def close_extras(self, **kwargs: Any) -> None:
        if self._pool is not None:
            self._pool.close()
            self._pool = None


def _with_true_bounds(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """For no bounds, EnvPool declares the least and the largest positive number."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict({name: _with_true_bounds(part) for name, part in space.spaces.items()})
    if (
        isinstance(space, spaces.Box)
        and space.high.dtype.kind == "f"
        and (space.high == np.finfo(space.high.dtype).max).all()
    ):
        return spaces.Box(-np.inf, np.inf, space.shape, space.high.dtype.type)
    return space
