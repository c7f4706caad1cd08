"""SBX's algorithms on LunarLander and Hopper, with default threads.

They have the settings of RL Baselines3 Zoo for the task. TQC drops as many quantiles as in its paper.
CrossQ has small critics: with its paper's, of 2,048 units, two cores make about two updates a second.
"""

import math

import flax.linen as nn
import sbx
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

from harness import age
from peers.sb3 import DQN_SETTINGS, Until

STEPS = 10_000_000  # Never reached.
# Each one's number of environments, whether it normalises them, and its arguments.
SETTINGS = {
    ("LunarLander-v3", "DQN"): (
        1,
        False,
        {
            **DQN_SETTINGS["LunarLander-v3"],
            "gradient_steps": 4,
            "exploration_fraction": 12_000 / STEPS,
            "exploration_final_eps": 0.1,
            "policy_kwargs": {"net_arch": [256, 256]},
        },
    ),
    ("LunarLander-v3", "PPO"): (
        16,
        False,
        {"n_steps": 1024, "gae_lambda": 0.98, "gamma": 0.999, "n_epochs": 4, "ent_coef": 0.01},
    ),
    ("Hopper-v5", "SAC"): (1, False, {"learning_starts": 10_000}),
    ("Hopper-v5", "TQC"): (1, False, {"learning_starts": 10_000, "top_quantiles_to_drop_per_net": 5}),
    ("Hopper-v5", "CrossQ"): (
        1,
        False,
        {
            "learning_rate": 1e-3,
            "learning_starts": 5000,
            "policy_delay": 3,
            "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [256, 256]}},
        },
    ),
    ("Hopper-v5", "PPO"): (
        1,
        True,
        {
            "learning_rate": 9.80828e-5,
            "n_steps": 512,
            "batch_size": 32,
            "n_epochs": 5,
            "gamma": 0.999,
            "gae_lambda": 0.99,
            "ent_coef": 0.00229519,
            "vf_coef": 0.835671,
            "max_grad_norm": 0.7,
            "policy_kwargs": {"log_std_init": -2, "activation_fn": nn.relu, "net_arch": [256, 256]},
        },
    ),
}


def solve(env, algorithm, seed, target, every, episodes, cut_off):
    """Train until an evaluation reaches `target`, or the process is `cut_off` seconds old."""
    count, normalises, arguments = SETTINGS[env, algorithm]
    envs = make_vec_env(env, count, seed)
    eval_envs = make_vec_env(env, episodes, seed + 1000)
    if normalises:
        envs = VecNormalize(envs, gamma=arguments["gamma"])
        eval_envs = VecNormalize(eval_envs, training=False, norm_reward=False)
    model = getattr(sbx, algorithm)("MlpPolicy", envs, seed=seed, **arguments)
    found = {"seconds": math.inf, "best": -math.inf}

    def done():
        if model.num_timesteps % every < count:
            if normalises:
                sync_envs_normalization(envs, eval_envs)
            found["best"] = max(found["best"], float(evaluate_policy(model, eval_envs, episodes)[0]))
            if found["best"] >= target:
                found["seconds"] = age()
        return found["best"] >= target or age() > cut_off

    model.learn(STEPS, Until(done))
    return found | {"steps": model.num_timesteps}
