"""A user's plain function of observations, as a policy."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from actors.spaces import describe
from replay_service.spec import Columns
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
            raise ValueError(
                f"the policy gets a batch of observations and should return actions of shape {self._shape}, not {action.shape}"
            )
        return action.astype(spec.action.dtype), state, {}

    def random_action(self, inputs: Columns, rng: np.random.Generator) -> np.ndarray:
        self._space.seed(int(rng.integers(2**31)))
        return np.asarray(self._space.sample(), self.views.spec.action.dtype)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        return action.copy()
