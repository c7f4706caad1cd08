"""A user's plain function of observations, as a policy."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from actors.spaces import describe
from replay_service.spec import ACTION_MASK, Columns, random_legal
from replay_service.views import Views


class FunctionPolicy:
    """Its actions are the environment's own: nothing is scaled, and replay holds them as given."""

    state_size = 0
    epsilon = 0.0

    def __init__(self, function: Callable[[Any], Any] | None, envs: VectorEnv[Any, Any, Any]) -> None:
        self.views = Views(describe(envs.single_observation_space, envs.single_action_space))
        self._function = function
        self._space = copy.deepcopy(envs.action_space)
        self._shape = (envs.num_envs, *self.views.spec.action.shape)

    def act(
        self, inputs: Columns, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray, Columns]:
        assert self._function is not None
        spec = self.views.spec
        action = np.asarray(self._function(spec.nest(inputs)))
        if action.shape != self._shape:
            expected = f"a batch of actions of shape {self._shape}"
            raise ValueError(f"given a batch of observations, return {expected}, not {action.shape}")
        if spec.action.kind == "discrete" and action.dtype.kind == "f" and (action % 1).any():
            raise ValueError(f"discrete actions are whole numbers, and the function returned {action}")
        return action.astype(spec.action.dtype), state, {}

    def random_action(self, inputs: Columns, rng: np.random.Generator) -> np.ndarray:
        leaf = self.views.spec.action
        if ACTION_MASK in inputs and leaf.kind == "discrete" and not leaf.shape:
            return (random_legal(inputs[ACTION_MASK], rng) + int(leaf.low[0])).astype(leaf.dtype)
        self._space.seed(int(rng.integers(2**31)))
        return np.asarray(self._space.sample(), leaf.dtype)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        return action.copy()
