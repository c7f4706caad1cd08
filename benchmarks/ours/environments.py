"""Environments whose steps take time and no CPU."""

import time

import gymnasium as gym
import numpy as np

OBS_SIZE = 17
EPISODE = 200


class Waiting(gym.Wrapper):
    def step(self, action):
        time.sleep(0.02)
        return self.env.step(action)


class Noise(gym.vector.VectorEnv):
    """Random observations. A step of all its environments sleeps for 50 ms."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.single_observation_space = gym.spaces.Box(0, 1, (OBS_SIZE,))
        self.single_action_space = gym.spaces.Discrete(2)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random((self.num_envs, OBS_SIZE), np.float32), {}

    def step(self, actions):
        time.sleep(0.05)
        self.steps = (self.steps + 1) % (EPISODE + 1)
        ended = np.full(self.num_envs, self.steps == EPISODE)
        obs = self.np_random.random((self.num_envs, OBS_SIZE), np.float32)
        return obs, np.ones(self.num_envs), ended, np.zeros_like(ended), {}


gym.register("Noise-v0", vector_entry_point=Noise)
