"""Trivial tasks, described as untidily as real ones are."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

_LENGTH = 10
_RANDOM_DISTANCE = (1 + 0.8**2 / 3) / 2


class Echo(gym.Env):
    """Shows a number in [-1, 1] at each of ten steps. Name its sign, or answer 0.8 times it.

    However it is described, an episode's `info["score"]` is about 0 for random play, and 1 at best.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    steps_of_all = 0

    def __init__(
        self, continuous=False, scale=1.0, shift=0.0, wild_readings=0.0, unit=1.0, level=0.0, wild_reward=None
    ):
        self.continuous, self.scale, self.shift, self.wild_readings = continuous, scale, shift, wild_readings
        self.unit, self.level, self.wild_reward = unit, level, wild_reward
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def show(self):
        self.number = self.np_random.uniform(-1, 1)
        shown = 1e6 if self.np_random.random() < self.wild_readings else self.number
        return np.array([self.shift + self.scale * shown], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.score = 0
        return self.show(), {}

    def step(self, action):
        if self.continuous:
            paid = -abs(float(action[0]) - 0.8 * self.number)
            self.score += (1 + paid / _RANDOM_DISTANCE) / _LENGTH
        else:
            paid = float(action == (self.number > 0))
            self.score += (2 * paid - 1) / _LENGTH
        reward = self.level + self.unit * paid
        Echo.steps_of_all += 1
        if self.wild_reward is not None and Echo.steps_of_all == 300:  # Once, if all run in one process.
            reward = self.wild_reward
        self.t += 1
        return self.show(), reward, self.t == _LENGTH, False, {"score": self.score}


class Lottery(gym.Env):
    """One choice: a `sure` reward (action 0), or `prize` with some `chance` and otherwise nothing."""

    observation_space = spaces.Box(-1, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, sure, prize, chance):
        self.sure, self.prize, self.chance = sure, prize, chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = self.prize * (self.np_random.random() < self.chance) if action else self.sure
        return np.zeros(1, np.float32), float(reward), True, False, {}
