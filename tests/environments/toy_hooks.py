"""Environments for the tests of callbacks, `info` and evaluation."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Levels(gym.Env):
    """Two steps. The last pays `level` times `pay`, and its info has the level and the actions' sum.

    If `crash` names a file that is missing, the first episode at level 3 makes it and ends the process.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, level=0, pay=1.0, size=1, crash=None):
        self.observation_space = spaces.Box(0, level + 1, (size,), np.float32)
        self.level, self.pay, self.crash = level, pay, crash

    def set_level(self, level):
        assert self.actions is not None  # A call may rely on a reset before it.
        self.level = level

    def add(self, *, amount):
        self.level += int(np.sum(amount))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.actions = []
        return np.zeros(self.observation_space.shape, np.float32), {}

    def step(self, action):
        if self.crash and self.level == 3 and not Path(self.crash).exists():
            Path(self.crash).write_text(str(os.getpid()))
            raise RuntimeError("the simulator broke")
        self.actions.append(int(action))
        over = len(self.actions) == 2
        info = {"level": self.level, "ones": sum(self.actions), "name": "easy", "is_success": self.level > 2}
        reward = over * self.level * float(np.sum(self.pay))
        return np.ones(self.observation_space.shape, np.float32), reward, over, False, info


class Lucky(gym.Env):
    """One step, whose info has the last seed. Each new seed pays the next of `scores`, or else the last.

    The score `crash` raises instead, and `signal` sends SIGTERM and pays 9.
    """

    observation_space = spaces.Box(0, 1, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def __init__(self, scores=(0,)):
        self.scores = scores
        self.seeds = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None and seed not in self.seeds:
            self.seeds.append(seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        score = self.scores[min(len(self.seeds), len(self.scores)) - 1]
        if score == "crash":
            raise RuntimeError("the simulator broke")
        if score == "signal":
            signal.raise_signal(signal.SIGTERM)
            score = 9
        info = {"seed": self.np_random_seed, "play": len(self.seeds), "score": score}
        return np.ones(1, np.float32), float(score), True, False, info


def stop_at_once(run):
    run.stop("by import path")


REPORTS = []


def stop_unless_new(run):
    REPORTS.append(run.report["env_steps"])
    if sorted(REPORTS) != REPORTS:
        raise RuntimeError("it remembers another run")
