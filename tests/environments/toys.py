"""Tiny environments, each solved only if one thing is right, and a user's own code for configs to name."""

import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

import apex


class Counting(gym.Env):
    """Shows (length, episode, step), and pays the number of the step just taken, from 1."""

    observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, length=5, truncates=False):
        self.length, self.truncates, self.episode = length, truncates, -1

    def observe(self):
        return np.array([self.length, self.episode, self.t], np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.episode + 1, 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return self.observe(), float(self.t), over and not self.truncates, over and self.truncates, {}


def counting(*lengths, mode=gym.vector.AutoresetMode.NEXT_STEP, **kwargs):
    makers = [lambda length=length: Counting(length, **kwargs) for length in lengths]
    return gym.vector.SyncVectorEnv(makers, autoreset_mode=mode)


class Bit(gym.Env):
    """Name a bit, `delay` steps after it was shown. It is shown as `low` or `low + 1`."""

    def __init__(self, delay=0, low=0.0, start=0):
        self.delay, self.low, self.start = delay, low, start
        self.observation_space = spaces.Box(low, low + 1, (1,), np.float32)
        self.action_space = spaces.Discrete(2, start=start)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit, self.t = int(self.np_random.integers(2)), 0
        return np.array([self.low + self.bit], np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        over, self.t = self.t == self.delay, self.t + 1
        blank = np.array([self.low + 0.5], np.float32)
        return blank, float(over and action - self.start == self.bit), over, False, {}


class Unpaid(Bit):
    """A right answer earns `pay`."""

    def __init__(self, pay=0):
        super().__init__()
        self.pay = pay

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, self.pay * reward, *rest


class Closing(Bit):
    """Needs memory, and leaves a file for each process that closes it."""

    def __init__(self):
        super().__init__(delay=2)

    def close(self):
        Path(f"closed-{os.getpid()}").touch()


class PaidBit(Bit):
    """The first reward is the bit; name it on the second step."""

    def reset(self, *, seed=None, options=None):
        return np.zeros_like(super().reset(seed=seed)[0]), {}

    def step(self, action):
        self.t += 1
        reward = 0.01 * self.bit if self.t == 1 else float(action == self.bit)
        return np.array([self.t / 2], np.float32), reward, self.t == 2, False, {}


class Steady(gym.Env):
    """One observation and a reward of 1, for five steps."""

    observation_space = spaces.Box(0, 1, (1,), np.float32)

    def __init__(self, truncates, continuous=False):
        self.truncates = truncates
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.t += 1
        return (
            np.ones(1, np.float32),
            1.0,
            self.t == 5 and not self.truncates,
            self.t == 5 and self.truncates,
            {},
        )


class Aim(gym.Env):
    """One step: the reward falls with the distance from `goal`, in units of each dimension's width."""

    observation_space = spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, low, high, goal, scale=1.0):
        low, high, self.goal, self.scale = np.array(low, float), np.array(high, float), np.array(goal), scale
        self.action_space = spaces.Box(low, high, low.shape, np.float64)
        self.width = np.maximum(high - low, 1e-9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1), {}

    def step(self, action):
        assert self.action_space.contains(np.asarray(action))
        return (
            np.zeros(1),
            -self.scale * float(np.abs((action - self.goal) / self.width).sum()),
            True,
            False,
            {},
        )


class Masked(gym.Env):
    """Of three actions the highest legal one pays most. An illegal one raises."""

    observation_space = spaces.Dict({"action_mask": spaces.MultiBinary(3), "noise": spaces.Discrete(2)})
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.mask = np.ones(3, np.int8)
        self.mask[self.np_random.integers(3)] = 0
        return {"action_mask": self.mask, "noise": 0}, {}

    def step(self, action):
        assert self.mask[action]
        best = np.flatnonzero(self.mask)[-1]
        return {"action_mask": np.zeros(3, np.int8), "noise": 1}, float(action == best), False, True, {}


class Zoo(gym.Env):
    """Random observations from nested spaces of every kind, in episodes of random length."""

    def __init__(self, continuous=False):
        picture = spaces.Box(0, 255, (6, 6, 2), np.uint8)
        pair = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(-2, 5, (2,), np.float64)])
        self.observation_space = spaces.Dict({"picture": picture, "pair": pair})
        self.action_space = (
            spaces.Box(-3, 7, (2,)) if continuous else spaces.MultiDiscrete([3, 2], start=[1, -1])
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        end = self.np_random.random()
        return self.observation_space.sample(), self.np_random.normal(), end < 0.1, end > 0.95, {}


class Faulty(Counting):
    """Sleeps `seconds` a step. From step `at` on it raises, exits, hangs, or pays NaN or an array."""

    def __init__(self, fault=None, at=100, seconds=0.0):
        super().__init__()
        self.fault, self.left, self.seconds = fault, at, seconds

    def step(self, action):
        obs, reward, *rest = super().step(action)
        time.sleep(self.seconds)
        self.left -= 1
        if self.left <= 0:
            if self.fault == "raise":
                raise RuntimeError("the simulator broke")
            if self.fault == "exit":
                os._exit(3)
            if self.fault == "hang":
                time.sleep(600)
            if self.fault == "array":
                reward = np.array([reward])
            if self.fault == "nan":
                reward = float("nan")
        return obs, reward, *rest


def stacked_text():
    env = Counting()
    env.observation_space = spaces.Text(5)
    return env


@apex.view(columns=["reward", "action"], rows=3)
def recent_sums(past):
    actions = past["action"].reshape(len(past["step"]), -1)
    return np.stack([past["reward"].sum(axis=1), actions.sum(axis=1), past["step"]], axis=1)


def flipped(actions):
    return 1 - actions


class Blind(torch.nn.Module):
    """An encoder that sees nothing."""

    def __init__(self, shapes):
        super().__init__()

    def forward(self, obs):
        return torch.zeros_like(obs["obs"])


class Dropping(Blind):
    def forward(self, obs):
        return torch.nn.functional.dropout(obs["obs"], training=self.training)
