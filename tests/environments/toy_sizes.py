"""Environments that are large."""

import numpy as np
from gymnasium import Env
from gymnasium.spaces import Box, Discrete


class Camera(Env):
    """Endless episodes of pictures. At the default side, each is 1 MB."""

    action_space = Discrete(2)

    def __init__(self, side=577):
        self.observation_space = Box(0, 255, (3, side, side), np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self._picture(), {}

    def step(self, action):
        return self._picture(), float(action), False, False, {}

    def _picture(self):
        return np.full(self.observation_space.shape, self.np_random.integers(256), np.uint8)
