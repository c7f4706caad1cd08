"""The last observations of episodes, which a reset in the same step has replaced by first ones."""

import warnings
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv

from actors.envs.reading.goals import copied_info
from actors.envs.stepping.env_list import EnvList
from replay_service.data.leaf import as_array
from replay_service.data.spec import Columns, Spec, select

_KEYS = ("final_obs", "final_observation", "terminal_observation")  # Gymnasium's, its older one, and SB3's.


class FinalObservations:
    """Reads last observations from `info`. Where one is missing, the observation before it stands in.

    The stand-in is only one step away, so a time limit bootstraps from nearly the right value.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any], spec: Spec, name: str) -> None:
        self._envs = envs
        self._spec = spec
        self._name = name
        self._is_sync = isinstance(envs.unwrapped, SyncVectorEnv)
        # Another vector environment may return arrays that its reset has overwritten. It is trusted only
        # once a last observation has differed from the first one that follows it.
        self._are_intact = self._is_sync or isinstance(envs, EnvList)
        self._warned = False

    def step(self, actions: Any) -> Any:
        """`SyncVectorEnv` keeps a last observation without a copy, so its parts make one during the step."""
        if not self._is_sync:
            return self._envs.step(actions)
        vector: Any = self._envs.unwrapped
        given = vector.envs
        vector.envs = [_CopyingLast(env) for env in given]
        try:
            return self._envs.step(actions)
        finally:
            vector.envs = given

    def given(self, info: Any, env: int) -> Columns | None:
        """One environment's last observation, as a batch of one. `info` may hold a list, or a batch."""
        key = next((key for key in _KEYS if isinstance(info, Mapping) and info.get(key) is not None), None)
        if key is None or (f"_{key}" in info and not as_array(info[f"_{key}"])[env]):
            return None
        found = info[key]
        if isinstance(found, list) or (isinstance(found, np.ndarray) and found.dtype == object):
            return None if found[env] is None else self._spec.flatten(found[env], single=True)
        try:
            return self._spec.flatten(_one_of(found, env, self._envs.num_envs), single=True)
        except ValueError as error:
            raise ValueError(f'info["{key}"] is no batch of observations: {error}') from None

    def of(self, env: int, info: Any, rows: Columns, before: Columns) -> Columns:
        """An environment's last observation, or else its observation and mask in `before`.

        `rows` came with `info`, and `before` came a step earlier.
        """
        last = self.given(info, env)
        if last is not None and not self._are_intact:
            self._are_intact = differs(last, rows, env)
        if last is not None and self._are_intact:
            return last
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{self._name} resets in the same step and does not give its episodes' last observations, so "
                'the one before each stands in. For exact values, put a copy of them in info["final_obs"]',
                stacklevel=2,
            )
        return select({name: before[name] for name in before if name.startswith("obs")}, [env])


def differs(last: Columns, rows: Columns, env: int) -> bool:
    """Whether an environment's `last` observation differs from its row in `rows`."""
    return any(not np.array_equal(values[0], rows[name][env]) for name, values in last.items())


def _one_of(batch: Any, env: int, count: int) -> Any:
    if isinstance(batch, Mapping):
        return {key: _one_of(part, env, count) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_one_of(part, env, count) for part in batch)
    if np.shape(batch)[:1] != (count,):
        raise ValueError(f"it holds an array of shape {tuple(np.shape(batch))} for {count} environments")
    return batch[env]


class _CopyingLast(gym.Wrapper[Any, Any, Any, Any]):
    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            return deepcopy(obs), reward, terminated, truncated, copied_info(info)
        return obs, reward, terminated, truncated, info
