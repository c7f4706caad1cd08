"""Environments whose episodes can be told apart, and baselines for them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

SEEN = []


class Weather(gym.Env):
    """Each step pays the episode's weather, from 0 to 100, and 1 more for action 1.

    Args:
        dawdles: action 0 earns and costs nothing, but draws a random number and uses up no step.
        noisy: each step also pays a draw from numpy's global generator.
    """

    observation_space = spaces.Box(0, 3, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, dawdles=False, noisy=False):
        self.dawdles, self.noisy = dawdles, noisy

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.weather, self.steps, self.has_waited = int(self.np_random.integers(100)), 0, False
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.dawdles and action == 0 and not self.has_waited:
            self.has_waited = self.np_random.random() < 0.5
            return np.array([self.steps], np.float32), 0.0, False, False, {}
        self.steps += 1
        reward = self.weather + action + (np.random.random() if self.noisy else 0)
        return np.array([self.steps], np.float32), reward, self.steps == 3, False, {"weather": self.weather}


def never(observation):
    return 0


def always(observation):
    SEEN.append(observation.tolist())
    return 1


def superstitious(observation):
    np.random.random()
    return 1


def refuse(action):
    """A connector, which turns every action into 0."""
    return action * 0
