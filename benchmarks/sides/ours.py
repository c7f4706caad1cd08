"""apex-rl's replay buffer and agent, through the public API."""

import tempfile
import time
from functools import partial

import gymnasium as gym
import numpy as np
from work import EPISODE, GAMMA, N_STEP, OBS_SIZE, rate

import apex


class Noise(gym.vector.VectorEnv):
    """Random observations, fast enough to fill a large buffer, unless each step sleeps `seconds`."""

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs, length=EPISODE, seconds=0):
        self.num_envs, self.length, self.seconds = num_envs, length, seconds
        self.single_observation_space = gym.spaces.Box(0, 1, (OBS_SIZE,))
        self.single_action_space = gym.spaces.Discrete(2)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random((self.num_envs, OBS_SIZE), np.float32), {}

    def step(self, actions):
        if self.seconds:
            time.sleep(self.seconds)
        self.steps = (self.steps + 1) % (self.length + 1)
        ended = np.full(self.num_envs, self.steps == self.length)
        obs = self.np_random.random((self.num_envs, OBS_SIZE), np.float32)
        return obs, np.ones(self.num_envs), ended, np.zeros_like(ended), {}


gym.register("Noise-v0", vector_entry_point=Noise)


def replay(capacity, batches, seed, seconds):
    rng = np.random.default_rng(seed)
    buffer = apex.ReplayBuffer(capacity, alpha=0.6, beta=0.4, n_step=N_STEP, gamma=GAMMA, seed=seed)
    apex.Collector(Noise(250), None, buffer).collect(n_step=capacity)

    def turn(priorities):
        buffer.update_priorities(buffer.sample(len(priorities)).key, priorities)

    return {batch: batch * rate(partial(turn, rng.random(batch)), seconds) for batch in batches}


def act(seconds):
    rates = {}
    for name, env, size in (("dqn", "CartPole-v1", 4), ("sac", "Pendulum-v1", 3)):
        with tempfile.TemporaryDirectory() as run:
            settings = {"env.id": env, "algo.name": name, "algo.hidden": [256, 256], "stop.env_steps": 16}
            apex.train(None, settings, out=run, local=True, quiet=True)
            agent = apex.load_agent(run)
        rates[name] = rate(partial(agent.act, np.zeros(size, np.float32)), seconds)
    return rates
