"""Environments that report values in `info`, and have a method to call."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Reporting(gym.Env):
    """It keeps one dict for every `info`, and a reset empties it."""

    observation_space = spaces.Box(0, 100, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, more=None):
        self.length = length
        self.more = more or {}
        self.info = {}

    def set_length(self, length, *, times=1):
        self.length = length * times

    def reset(self, *, seed=None, options=None):
        self.time = 0
        self.info.clear()
        self.info["cost"] = -1.0
        return np.zeros(1, np.float32), self.info

    def step(self, action):
        self.time += 1
        ends = self.time >= self.length
        self.info |= {"cost": 10.0 * self.time, "is_success": ends} | self.more
        return np.full(1, self.time, np.float32), 1.0, ends, False, self.info


class ReportingGame(ParallelEnv):
    """`early` leaves after one step. `silent` reports nothing."""

    metadata = {"name": "reporting"}
    possible_agents = ["early", "late", "silent"]
    length = 3

    def observation_space(self, agent):
        return Reporting.observation_space

    def action_space(self, agent):
        return Reporting.action_space

    def set_length(self, length, *, times=1):
        self.length = length * times

    def reset(self, seed=None, options=None):
        self.time = 0
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.zeros(1, np.float32)), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.time += 1
        ends = {agent: agent == "early" or self.time >= self.length for agent in actions}
        infos = {agent: {} if agent == "silent" else {"cost": 10 * self.time} for agent in actions}
        self.agents = [agent for agent in actions if not ends[agent]]
        obs = dict.fromkeys(actions, np.zeros(1, np.float32))
        return obs, dict.fromkeys(actions, 1.0), ends, dict.fromkeys(actions, False), infos
