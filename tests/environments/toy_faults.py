"""Environments that fail when a test tells them to."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

from toys import Counting


def _break():
    raise RuntimeError("the simulator broke")


FAULTS = {
    "raise": _break,
    "quit": lambda: sys.exit(3),
    "exit": lambda: os._exit(3),
    "hang": lambda: time.sleep(600),
}


class Ordered(Counting):
    """A file such as `hang-in-reset` or `raise-in-step` in the folder `orders` makes it do that.

    The environment that finds the file removes it, so it happens once, unless it is named `always-...`.
    """

    def __init__(self, orders, length=50):
        super().__init__(length)
        self.orders = Path(orders)
        self.obey("build")

    def reset(self, *, seed=None, options=None):
        self.obey("reset")
        return super().reset(seed=seed)

    def step(self, action):
        self.obey("step")
        return super().step(action)

    def obey(self, place):
        for name in os.listdir(self.orders):
            if name.endswith(f"-in-{place}") and (name.startswith("always-") or self.take(name)):
                FAULTS[name.split("-")[-3]]()

    def take(self, name):
        try:
            (self.orders / name).unlink()
        except FileNotFoundError:  # Another process was first.
            return False
        return True


class Signalling(Counting):
    """Sends its own process the signal `name` at its step `at`."""

    def __init__(self, name, at):
        super().__init__()
        self.name, self.left = name, at

    def step(self, action):
        self.left -= 1
        if self.left == 0:
            signal.raise_signal(signal.Signals[self.name])
        return super().step(action)


class SlowToReset(Counting):
    def reset(self, *, seed=None, options=None):
        time.sleep(0.1)
        return super().reset(seed=seed)


class Wide(Counting):
    """Takes 4 KB a step."""

    observation_space = spaces.Box(-np.inf, np.inf, (1024,), np.float32)

    def observe(self):
        return np.resize(super().observe(), 1024)


class Lucky(Counting):
    """Pays at random, so that its evaluations rise and fall."""

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, self.np_random.random(), *rest


class Steering(Lucky):
    action_space = spaces.Box(-1, 1, (1,))


class SlowToBuild(Counting):
    def __init__(self, seconds):
        super().__init__()
        time.sleep(seconds)
