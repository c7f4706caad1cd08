"""Stable-Baselines3, with the settings of RL Baselines3 Zoo and torch's default threads."""

import time
from functools import partial

import numpy as np
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from work import rate

ENVS = {"dqn": "CartPole-v1", "sac": "Pendulum-v1"}
BUDGETS = {"dqn": 100_000, "sac": 20_000}


def zoo(algorithm, seed):
    if algorithm == "sac":
        return SAC("MlpPolicy", ENVS["sac"], learning_rate=1e-3, seed=seed)
    return DQN(
        "MlpPolicy",
        ENVS["dqn"],
        learning_rate=2.3e-3,
        batch_size=64,
        buffer_size=100_000,
        learning_starts=1000,
        target_update_interval=10,
        train_freq=256,
        gradient_steps=128,
        exploration_fraction=8000 / BUDGETS["dqn"],  # The Zoo's 16% of 50,000 steps.
        exploration_final_eps=0.04,
        policy_kwargs={"net_arch": [256, 256]},
        seed=seed,
    )


class Until(BaseCallback):
    def __init__(self, done):
        super().__init__()
        self.done = done

    def _on_step(self):
        return not self.done()


def solve(algorithm, seed, target, every, episodes):
    """Evaluation runs all its episodes at once, as ours does."""
    model, envs, solved = zoo(algorithm, seed), make_vec_env(ENVS[algorithm], episodes, seed=seed + 1000), []

    def done():
        if model.num_timesteps % every == 0 and evaluate_policy(model, envs, episodes)[0] >= target:
            solved.append(time.time())
        return bool(solved)

    model.learn(BUDGETS[algorithm], Until(done))
    return {"solved_at": solved[0] if solved else None}


def updates(algorithm, seed, seconds):
    model = zoo(algorithm, seed)
    model.learn(model.learning_starts + 300)
    before, start = model._n_updates, time.perf_counter()
    model.learn(10**6, Until(lambda: time.perf_counter() - start > seconds), reset_num_timesteps=False)
    return {"rate": (model._n_updates - before) / (time.perf_counter() - start)}


def act(seconds):
    rates = {}
    for algorithm in ENVS:
        model = zoo(algorithm, 0)
        obs = np.zeros(model.observation_space.shape, np.float32)
        rates[algorithm] = rate(partial(model.predict, obs, deterministic=True), seconds)
    return rates
