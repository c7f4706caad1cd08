"""Stable-Baselines3's HerReplayBuffer, with the environment, network, rates and replay ratio of a preset."""

import math
import runpy
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import DQN, SAC, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from harness import age
from peers.sb3 import Until

EXPLORING = 5000  # Steps over which DQN's epsilon falls to SB3's default of 0.05.
LONGEST_EPISODE = 300  # It can draw nothing until an episode has ended.


def maker(env):
    """apex-rl is not installed beside the peers, so its environments are read from their file."""
    module, _, name = env["id"].partition(":")
    if module == "apex.environments":
        ours = runpy.run_path(str(Path(__file__).parents[2] / "apex/environments.py"))
        return partial(ours[name], **env["kwargs"])
    return partial(gym.make, env["id"], **env["kwargs"])


def model_for(config, seed):
    """Its n-step returns and its hindsight exclude each other, and it has no priorities."""
    algo = config["algo"]
    replay = config["replay"]
    count = config["actors"]["envs"]
    batch = config["learner"]["batch_size"]
    turns = math.ceil(batch / replay["samples_per_insert"] / count)
    envs = make_vec_env(maker(config["env"]), count, seed)
    is_dqn = algo["name"] == "dqn"
    settings = {
        "replay_buffer_class": HerReplayBuffer,
        "replay_buffer_kwargs": {"n_sampled_goal": 4, "goal_selection_strategy": "future"},
        "policy_kwargs": {"net_arch": algo["hidden"]},
        "learning_rate": algo["lr"],
        "gamma": algo["gamma"],
        "batch_size": batch,
        "buffer_size": config["stop"]["env_steps"],
        "learning_starts": max(replay["warmup"], 0 if is_dqn else count * LONGEST_EPISODE),
        "train_freq": turns,
        "gradient_steps": round(turns * count * replay["samples_per_insert"] / batch),
        "seed": seed,
    }
    if not is_dqn:
        return SAC("MultiInputPolicy", envs, tau=algo["tau"], **settings)
    settings["target_update_interval"] = round(algo["target_every"] * batch / replay["samples_per_insert"])
    settings["exploration_fraction"] = EXPLORING / config["stop"]["env_steps"]
    return DQN("MultiInputPolicy", envs, **settings)


def solve(config, seed, cut_off):
    """It is evaluated as often as ours, on as many episodes, all at once."""
    model = model_for(config, seed)
    every, episodes, metric = (config["eval"][key] for key in ("every_steps", "episodes", "metric"))
    envs = make_vec_env(maker(config["env"]), episodes, seed + 1000)
    rates = []
    solved = []

    def success_rate():
        ends = []

        def note(step, _):
            if step["done"]:
                ends.append(step["info"][metric])

        evaluate_policy(model, envs, episodes, callback=note)
        return float(np.mean(ends))

    def done():
        if model.num_timesteps // every > len(rates):
            rates.append(success_rate())
            if rates[-1] >= config["stop"]["eval_metric"]:
                solved.append(age())
        return bool(solved) or age() > cut_off

    model.learn(config["stop"]["env_steps"], Until(done))
    return {
        "seconds": min(solved, default=math.inf),
        "best": max(rates, default=0),
        "steps": model.num_timesteps,
    }
