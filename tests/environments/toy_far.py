"""Tiny tasks that are solved only by deep exploration, or only by a memory."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Lock(gym.Env):
    """Each of `depth` digits must be right, and each right one costs a little. A wrong one cannot be undone.

    Random play opens it once in 2^depth episodes, and a greedy agent learns to avoid the first digit.

    Args:
        continuous: a digit is the sign of a number.
        noise: so many inputs are a screen that shows random numbers after a wrong digit.
    """

    def __init__(self, depth=12, continuous=False, noise=0):
        self.depth, self.continuous, self.noise = depth, continuous, noise
        self.digits = np.random.default_rng(5).integers(2, size=depth)
        self.observation_space = spaces.Box(0, 1, (2 * depth + 2 + noise,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.is_right = 0, True
        return self.observation(), {}

    def step(self, action):
        digit = int(action[0] > 0) if self.continuous else action
        self.is_right &= bool(digit == self.digits[self.t])
        self.t += 1
        is_over = self.t == self.depth
        return self.observation(), self.is_right * (is_over - 0.001), is_over, False, {}

    def observation(self):
        place = np.eye(2 * self.depth + 2)[2 * self.t + self.is_right]
        screen = self.np_random.random(self.noise) * (not self.is_right)
        return np.concatenate([place, screen], dtype=np.float32)


class Recall(gym.Env):
    """Answer with the sign that was shown `delay` steps ago. Without a memory, the mean return is 0."""

    def __init__(self, delay=6, continuous=False):
        self.delay, self.continuous = delay, continuous
        self.observation_space = spaces.Box(-1, 1, (1,), np.float32)
        self.action_space = spaces.Box(-1, 1, (1,), np.float32) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign, self.t = self.np_random.choice([-1.0, 1.0]), 0
        return np.array([self.sign], np.float32), {}

    def step(self, action):
        is_over, self.t = self.t == self.delay, self.t + 1
        answer = float(action[0]) if self.continuous else 2.0 * action - 1
        return np.zeros(1, np.float32), is_over * answer * self.sign, is_over, False, {}
