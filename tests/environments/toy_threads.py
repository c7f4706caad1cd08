"""Environments that show whether, and how, they are called from several threads."""

import itertools
import random
import threading
import time

import gymnasium as gym
import numpy as np
import torch

from toy_games import Nim
from toy_goals import Walk
from toys import Counting

PATIENCE = 20  # Seconds. Only a failing test waits that long.


class Shared:
    """What a test and its environments both hold."""

    def __init__(self, parties=1):
        self.numbers = itertools.count()
        self.barrier = threading.Barrier(parties, timeout=PATIENCE)
        self.gate = threading.Event()
        self.calls = []


class Meeting(Counting):
    """A step or a reset ends only when all instances are in one."""

    def __init__(self, shared):
        super().__init__()
        self.shared = shared

    def reset(self, **kwargs):
        self.shared.barrier.wait()
        return super().reset(**kwargs)

    def step(self, action):
        self.shared.barrier.wait()
        return super().step(action)


class MeetingNim(Nim):
    def __init__(self, shared):
        super().__init__()
        self.shared = shared

    def step(self, action):
        if action is not None:
            self.shared.barrier.wait()
        super().step(action)


class Straggling(Counting):
    """The first instance stays in its second step, or its second reset, until the gate opens."""

    def __init__(self, shared, where="step"):
        super().__init__()
        self.shared, self.where, self.is_first = shared, where, next(shared.numbers) == 0
        self.is_busy = False

    def reset(self, **kwargs):
        self.stay(self.where == "reset" and self.episode == 0)
        return super().reset(**kwargs)

    def step(self, action):
        self.stay(self.where == "step" and self.t == 1)
        return super().step(action)

    def stay(self, is_the_place):
        if self.is_first and is_the_place:
            self.is_busy = True
            self.shared.gate.wait(PATIENCE)
            self.is_busy = False

    def note(self):
        self.shared.calls.append(self.is_busy)

    def close(self):
        self.note()


class Uneven(Counting):
    """Waits for a random time. It shows its last action in place of its length."""

    def __init__(self, length=7, seconds=0.004):
        super().__init__(length)
        self.seconds, self.last = seconds, 0

    def observe(self):
        return np.array([self.last, self.episode, self.t], np.float32)

    def reset(self, **kwargs):
        time.sleep(self.seconds * random.SystemRandom().random())
        return super().reset(**kwargs)

    def step(self, action):
        time.sleep(self.seconds * random.SystemRandom().random())
        self.last = action
        return super().step(action)


class UnevenWalk(Walk):
    """Fails if it is asked for a reward in the middle of a step, as one behind a socket might."""

    is_waiting = False

    def step(self, action):
        self.is_waiting = True
        time.sleep(0.01 * random.SystemRandom().random())
        self.is_waiting = False
        return super().step(action)

    def compute_reward(self, *args):
        assert not self.is_waiting
        return super().compute_reward(*args)


class Numbered(gym.Env):
    """Shows its own number, as a tensor. It takes only arrays, and pays 1 if gradients are off."""

    observation_space = gym.spaces.Box(0, 100, (1,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, shared, dtype=torch.float32):
        self.number = next(shared.numbers)
        torch.set_grad_enabled(False)
        torch.set_default_dtype(dtype)

    def reset(self, *, seed=None, options=None):
        return torch.tensor([self.number], dtype=torch.float32), {}

    def step(self, action):
        if not isinstance(action, np.ndarray):
            time.sleep(0.01 * self.number)
            raise TypeError("not an array")
        return self.reset()[0], float(not torch.is_grad_enabled()), True, False, {}
