"""cpprb's prioritized buffer."""

from functools import partial

import numpy as np
from cpprb import PrioritizedReplayBuffer
from work import EPISODE, GAMMA, N_STEP, OBS_SIZE, rate


def replay(capacity, batches, seed, seconds):
    rng = np.random.default_rng(seed)
    columns = {"obs": {"shape": OBS_SIZE}, "next_obs": {"shape": OBS_SIZE}, "act": {}, "rew": {}, "done": {}}
    n_step = {"size": N_STEP, "gamma": GAMMA, "rew": "rew", "next": "next_obs"}
    buffer = PrioritizedReplayBuffer(capacity, columns, alpha=0.6, Nstep=n_step)
    done = np.arange(EPISODE) == EPISODE - 1
    for _ in range(capacity // EPISODE):
        obs = rng.random((EPISODE + 1, OBS_SIZE), np.float32)
        buffer.add(obs=obs[:-1], next_obs=obs[1:], act=np.zeros(EPISODE), rew=np.ones(EPISODE), done=done)
        buffer.on_episode_end()

    def turn(priorities):
        buffer.update_priorities(buffer.sample(len(priorities), beta=0.4)["indexes"], priorities)

    return {batch: batch * rate(partial(turn, rng.random(batch)), seconds) for batch in batches}
