"""The measurements of apex-rl that are not a plain `apex train`."""

import tempfile
from contextlib import ExitStack
from functools import partial

import gymnasium as gym
import numpy as np
from work import EPISODE, GAMMA, N_STEP, OBS_SIZE, rate

import apex


class Noise(gym.vector.VectorEnv):
    """Random observations, fast enough to fill a large buffer."""

    def __init__(self, count):
        self.num_envs = count
        self.single_observation_space = gym.spaces.Box(0, 1, (OBS_SIZE,))
        self.single_action_space = gym.spaces.Discrete(2)
        self.action_space = gym.vector.utils.batch_space(self.single_action_space, count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.np_random.random((self.num_envs, OBS_SIZE), np.float32), {}

    def step(self, actions):
        self.steps = (self.steps + 1) % (EPISODE + 1)
        ended = np.full(self.num_envs, self.steps == EPISODE)
        obs = self.np_random.random((self.num_envs, OBS_SIZE), np.float32)
        return obs, np.ones(self.num_envs), ended, np.zeros_like(ended), {}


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
            settings = {"env.id": env, "algo.hidden": [256, 256], "stop.env_steps": 16}
            apex.train(None, settings, out=run, local=True, quiet=True)
            agent = apex.load_agent(run)
        rates[name] = rate(partial(agent.act, np.zeros(size, np.float32)), seconds)
    return rates


def updates_in_memory(words, seconds):
    """The learner with no replay to wait for and no weights to publish: one block, again and again."""
    from apex.run.cores import Cores

    from actors.worker import Permit
    from apex.config.layers import parse_assignments
    from apex.run.inline import inline_runtime
    from apex.run.plan import make_plan
    from learner.feed import Feed
    from learner.process_state import tuned
    from learner.staging import to_batches

    plan = make_plan(apex.load_config(None, parse_assignments(words)), local=True)
    with ExitStack() as closing:
        cores = Cores(plan, closing.enter_context(inline_runtime(plan.threads)))
        for _ in cores.shards:
            cores.workers[0].call("collect", Permit(2000, np.ones(plan.config.actors.envs)), None).result()
        learner = cores.learner.core
        block = Feed(cores.shards, plan.feed, np.random.default_rng(0)).next()
        batches = to_batches(block, learner.policy, learner.device)
        closing.enter_context(tuned(plan.threads))

        def train():
            learner.algorithm.update(batches[0])

        return {"rate": rate(train, seconds)}
