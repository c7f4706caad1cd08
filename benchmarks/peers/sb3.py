"""Stable-Baselines3, and SBX, its twin on JAX, with the settings of RL Baselines3 Zoo and default threads."""

import importlib
import math
import time

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from harness import age

ENVS = {"dqn": "CartPole-v1", "sac": "Pendulum-v1"}
BUDGETS = {"dqn": 100_000, "sac": 20_000}
DQN_SETTINGS = {
    "CartPole-v1": {
        "learning_rate": 2.3e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "learning_starts": 1000,
        "target_update_interval": 10,
        "train_freq": 256,
        "gradient_steps": 128,
        "exploration_fraction": 8000 / BUDGETS["dqn"],  # The Zoo's 16% of 50,000 steps.
        "exploration_final_eps": 0.04,
    },
    "LunarLander-v3": {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
    },
}


def zoo(library, algorithm, seed):
    env = ENVS[algorithm]
    Model = getattr(importlib.import_module(library), algorithm.upper())
    if algorithm == "sac":
        return Model("MlpPolicy", env, learning_rate=1e-3, seed=seed)
    return Model("MlpPolicy", env, policy_kwargs={"net_arch": [256, 256]}, seed=seed, **DQN_SETTINGS[env])


class Until(BaseCallback):
    def __init__(self, done):
        super().__init__()
        self.done = done

    def _on_step(self):
        return not self.done()


def solve(library, algorithm, seed, target, every, episodes, cut_off):
    """Evaluation runs all its episodes at once, as ours does."""
    model = zoo(library, algorithm, seed)
    envs, solved = make_vec_env(ENVS[algorithm], episodes, seed=seed + 1000), []

    def done():
        if model.num_timesteps % every == 0 and evaluate_policy(model, envs, episodes)[0] >= target:
            solved.append(age())
        return bool(solved) or age() > cut_off

    model.learn(BUDGETS[algorithm], Until(done))
    return {"seconds": solved[0] if solved else math.inf}


def updates(library, algorithm, seed, seconds):
    model = zoo(library, algorithm, seed)
    model.learn(model.learning_starts + 300)  # Past SBX's compiling.
    before, start = model._n_updates, time.perf_counter()
    model.learn(10**6, Until(lambda: time.perf_counter() - start > seconds), reset_num_timesteps=False)
    return {"updates/s": (model._n_updates - before) / (time.perf_counter() - start)}
