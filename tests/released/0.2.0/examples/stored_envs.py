"""The environments of the stored runs that no library has."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dials(gym.Env):
    """Set two dials to the signs of two numbers."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def step(self, action):
        reward = self.pay(action)
        self.steps += 1
        return self.show(), reward, False, self.steps == 10, {}

    def show(self):
        self.shown = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.shown

    def pay(self, action):
        return float(np.sum(action == (self.shown > 0)))


class Hybrid(Dials):
    """Name the sign of one number, and repeat the other."""

    action_space = spaces.Dict(sign=spaces.Discrete(2), number=spaces.Box(-1, 1, (1,)))

    def pay(self, action):
        return float(action["sign"] == (self.shown[0] > 0)) - abs(float(action["number"][0] - self.shown[1]))
