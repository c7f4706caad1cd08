"""Stable-Baselines3, and SBX, its twin on JAX, with the settings of RL Baselines3 Zoo and default threads."""

import importlib
import math
import time
from functools import partial

import numpy as np
import psutil
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from work import rate

ENVS = {"dqn": "CartPole-v1", "sac": "Pendulum-v1", "ppo": "CartPole-v1"}
BUDGETS = {"dqn": 100_000, "sac": 20_000, "ppo": 100_000}
_EVERY_STEP = {
    "learning_rate": 6.3e-4,
    "batch_size": 128,
    "buffer_size": 50_000,
    "learning_starts": 0,
    "target_update_interval": 250,
    "train_freq": 4,
    "gradient_steps": -1,
}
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
    "Acrobot-v1": _EVERY_STEP,
    "LunarLander-v3": _EVERY_STEP,
    "MountainCar-v0": {
        "learning_rate": 4e-3,
        "batch_size": 128,
        "buffer_size": 10_000,
        "learning_starts": 1000,
        "gamma": 0.98,
        "train_freq": 16,
        "gradient_steps": 8,
    },
}


def zoo(algorithm, seed, env=None, library="stable_baselines3"):
    env = env or ENVS[algorithm]
    Model = getattr(importlib.import_module(library), algorithm.upper())
    if algorithm == "sac":
        return Model("MlpPolicy", env, learning_rate=1e-3, seed=seed)
    if algorithm == "dqn":
        return Model("MlpPolicy", env, policy_kwargs={"net_arch": [256, 256]}, seed=seed, **DQN_SETTINGS[env])
    falling = {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left}
    sizes = {"n_steps": 32, "batch_size": 256, "n_epochs": 20}
    return Model(
        "MlpPolicy", make_vec_env(env, 8, seed), gamma=0.98, gae_lambda=0.8, seed=seed, **sizes, **falling
    )


class Until(BaseCallback):
    def __init__(self, done):
        super().__init__()
        self.done = done

    def _on_step(self):
        return not self.done()


def solve(library, algorithm, seed, target, every, episodes, cut_off):
    """Evaluation runs all its episodes at once, as ours does."""
    last_moment = psutil.Process().create_time() + cut_off
    model = zoo(algorithm, seed, library=library)
    envs, solved = make_vec_env(ENVS[algorithm], episodes, seed=seed + 1000), []

    def done():
        if model.num_timesteps % every == 0 and evaluate_policy(model, envs, episodes)[0] >= target:
            solved.append(time.time())
        return bool(solved) or time.time() > last_moment

    model.learn(BUDGETS[algorithm], Until(done))
    return {"solved_at": solved[0] if solved else math.inf}


def updates(library, algorithm, seed, seconds):
    model = zoo(algorithm, seed, library=library)
    model.learn(model.learning_starts + 300)  # Past SBX's compiling.
    before, start = model._n_updates, time.perf_counter()
    model.learn(10**6, Until(lambda: time.perf_counter() - start > seconds), reset_num_timesteps=False)
    return {"rate": (model._n_updates - before) / (time.perf_counter() - start)}


def steps_within(algorithm, env, budget, seed, seconds):
    """How far it gets in `seconds` of training alone: no imports, and no evaluation."""
    model, start = zoo(algorithm, seed, env), time.perf_counter()
    model.learn(budget, Until(lambda: time.perf_counter() - start > seconds))
    return {"steps": model.num_timesteps}


def ppo_steps(seed, seconds):
    """The same work as the others: two networks of 64x64, batches of 2,048 in eighths, four epochs."""
    from stable_baselines3 import PPO

    envs = make_vec_env(ENVS["ppo"], 16, seed)
    model = PPO("MlpPolicy", envs, n_steps=128, batch_size=256, n_epochs=4, seed=seed)
    return {"rate": 2048 * rate(partial(model.learn, 2048, reset_num_timesteps=False), seconds)}


def act(seconds):
    rates = {}
    for algorithm in "dqn", "sac":
        model = zoo(algorithm, 0)
        obs = np.zeros(model.observation_space.shape, np.float32)
        rates[algorithm] = rate(partial(model.predict, obs, deterministic=True), seconds)
    return rates
