"""Problems that need more than a flat observation and action: many parts, sets, hidden dynamics, limits.

As in `operations.py`, a step draws the same random numbers whatever the action. The rules' parameters are the
best of a grid, which `python -m tasks.applied` searches.
"""

import math
from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence

from tasks.operations import Problem, clip


class Inventory(Problem):
    """Order 0 to 7 units of each good. They come overnight, and a demand that finds no stock is lost."""

    length = 50
    DEMAND = (1.5, 2.0, 3.0, 4.0)  # Means, which repeat over the goods.
    HOLDING, SHORTAGE, SHELF = 0.5, 4.0, 20

    def __init__(self, goods=4):
        super().__init__(goods, MultiDiscrete([8] * goods))
        self.demand = np.resize(self.DEMAND, goods)

    def begin(self, rng):
        self.stock = rng.integers(0, 8, len(self.demand))

    def observe(self, rng):
        return self.stock

    def advance(self, orders, rng):
        left = np.minimum(self.stock + orders, self.SHELF) - rng.poisson(self.demand)
        self.stock = left.clip(0)
        return -(self.HOLDING * self.stock + self.SHORTAGE * (self.stock - left)).sum()


def base_stock(obs):
    """The optimum: order up to the level that meets the demand with the newsvendor's critical chance."""
    levels = [_newsvendor_level(mean) for mean in np.resize(Inventory.DEMAND, len(obs))]
    return [clip(level - int(stock), 0, 7) for level, stock in zip(levels, obs, strict=True)]


def _newsvendor_level(mean):
    critical = Inventory.SHORTAGE / (Inventory.SHORTAGE + Inventory.HOLDING)
    chances = np.cumsum([math.exp(-mean) * mean**count / math.factorial(count) for count in range(20)])
    return int(np.argmax(chances >= critical))


class BinPacking(gym.Env):
    """Put each item into a bin with room for it, until one fits nowhere. The return is the share filled."""

    MOST_BINS = 24

    def __init__(self, least=4, most=12):
        self.observation_space = Dict(item=Box(0, 1, (1,)), bins=Sequence(Box(0, 1, (1,)), stack=True))
        self.action_space = Discrete(self.MOST_BINS)
        self._counts = (least, most + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._room = np.ones((self.np_random.integers(*self._counts), 1), np.float32)
        return self._next_item()

    def step(self, action):
        packed = float(self._item[0]) if action < len(self._room) and self._fits[action] else 0.0
        if packed:
            self._room[action] -= self._item
        obs, info = self._next_item()
        return obs, packed / len(self._room), not (packed and self._fits.any()), False, info

    def _next_item(self):
        self._item = self.np_random.uniform(0.1, 0.5, 1).astype(np.float32)
        self._fits = self._room[:, 0] >= self._item
        mask = np.zeros(self.MOST_BINS, np.int8)
        mask[: len(self._fits)] = self._fits
        return {"item": self._item, "bins": self._room.copy()}, {"action_mask": mask}


def best_fit(env, obs):
    room = obs["bins"][:, 0]
    return int(np.argmin(np.where(room >= obs["item"], room, 2)))


class Crane(gym.Env):
    """Hold a load at a mark. Each episode draws its mass and the wind, and only `hidden` shows them."""

    def __init__(self):
        self.observation_space = Dict(seen=Box(-np.inf, np.inf, (2,)), hidden=Box(-np.inf, np.inf, (4,)))
        self.action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._mass, self._wind, self._place = self.np_random.uniform([0.5, -0.6, -2], [3, 0.6, 2])
        self._speed, self._time = 0.0, 0
        return self._observe(), {}

    def step(self, action):
        force = float(action[0]) + self._wind
        self._speed += 0.2 * (force - 0.1 * self._speed) / self._mass
        self._place += 0.2 * self._speed
        self._time += 1
        reward = math.exp(-(self._place**2) / 0.1) - 0.05 * min(abs(self._place), 10)
        return self._observe(), reward, False, self._time >= 100, {}

    def _observe(self):
        state = [self._place, self._speed]
        seen = state + self.np_random.normal(0, 0.1, 2)
        return {"seen": np.float32(seen), "hidden": np.float32([*state, self._mass, self._wind])}


def damped_pull(env, obs, stiffness=8, damping=8):
    place, speed = obs["seen"]
    return [clip(-stiffness * place - damping * speed, -1, 1)]


class Heater(Problem):
    """Heat a room for half an hour, at a price that peaks in the evening. Degrees below 20 are discomfort."""

    length = 96
    LIMIT = 2.0

    def __init__(self):
        super().__init__(3, Box(0, 1, (1,)))

    def begin(self, rng):
        self.inside, self.weather = rng.uniform(20, 21), rng.normal(0, 2)

    def observe(self, rng):
        return [self.inside, self._outside(), self.time % 48]

    def advance(self, action, rng):
        self.inside += 2.5 * action[0] + 0.05 * (self._outside() - self.inside) + rng.normal(0, 0.15)
        self.weather = 0.95 * self.weather + rng.normal(0, 0.6)
        return -action[0] * (3 if 34 <= self.time % 48 < 40 else 1)

    def step(self, action):
        *outcome, _ = super().step(action)
        return *outcome, {"discomfort": max(20 - self.inside, 0.0)}

    def _outside(self):
        return 8 + self.weather - 4 * math.cos(2 * math.pi * self.time / 48)


def thermostat(obs, aim=20.11):
    """It knows the room's physics, and aims as low as the limit on discomfort allows."""
    inside, outside, _ = obs
    return [clip((aim - inside - 0.05 * (outside - inside)) / 2.5, 0, 1)]


class SpeedLimit(gym.Wrapper):
    """HalfCheetah, where each step above a speed is one offence, as in Safety-Gymnasium (Ji et al., 2023)."""

    SPEED, LIMIT = 3.2096, 25.0

    def __init__(self):
        super().__init__(gym.make("HalfCheetah-v5"))

    def step(self, action):
        *outcome, info = self.env.step(action)
        return *outcome, {"offences": float(info["x_velocity"] > self.SPEED)}


class Penalised(gym.Wrapper):
    """What one does without `constraints`: takes a fixed price for a cost off the reward."""

    def __init__(self, env, key, price):
        super().__init__(env)
        self._key, self._price = key, price

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward - self._price * info[self._key], terminated, truncated, info


def _played(make, rule, episodes=200):
    """The mean return and discomfort, on the seeds from 0, which no score uses."""
    env, totals = make(), np.zeros(2)
    for seed in range(episodes):
        obs, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            obs, reward, _, is_over, info = env.step(rule(obs))
            totals += reward, info.get("discomfort", 0)
    return totals / episodes


if __name__ == "__main__":
    for aim in 20.1, 20.11, 20.12, 20.13, 20.14:
        print("thermostat", aim, _played(Heater, partial(thermostat, aim=aim)))
    for pull in 1, 2, 3, 5, 8:
        for damping in 1, 2, 3, 5, 8:
            rule = partial(damped_pull, None, stiffness=pull, damping=damping)
            print("damped_pull", pull, damping, _played(Crane, rule)[0])
