"""A user's plain function of observations, as a policy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from actors.envs.reading.spaces import random_action
from replay_service.data.spec import Columns, Spec
from replay_service.data.views import Views


class FunctionPolicy:
    """Its actions are the environment's own: nothing is scaled, and replay holds them as given."""

    state_size = 0
    epsilon = 0.0
    lasting_noise_steps = 1
    explores_by_part = False

    def __init__(self, function: Callable[[Any], Any] | None, spec: Spec) -> None:
        self.views = Views(spec)
        self._function = function

    def act(
        self, inputs: Columns, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray, Columns]:
        assert self._function is not None
        spec = self.views.spec
        action = spec.flatten_action(self._function(spec.nest(inputs)))
        if action.shape != (shape := (len(state), *spec.action.shape)):
            expected = f"a batch of actions of shape {shape}"
            raise ValueError(f"given a batch of observations, return {expected}, not {action.shape}")
        if spec.action.kind == "discrete" and action.dtype.kind == "f" and (action % 1).any():
            raise ValueError(f"discrete actions are whole numbers, and the function returned {action}")
        return action.astype(spec.action.dtype), state, {}

    def random_action(self, inputs: Columns, rng: np.random.Generator) -> np.ndarray:
        return random_action(self.views.spec, inputs, rng)

    def to_env(self, action: np.ndarray) -> np.ndarray:
        return action.copy()
