"""The peers on LunarLander behind a wait, with the settings of RL Baselines3 Zoo. Evaluations do not wait."""

import math
import time

import gymnasium as gym
import numpy as np
import torch

from harness import age

ENV = "LunarLander-v3"
torch.set_num_threads(1)  # More would spin against the environments' processes.


class Waiting(gym.Wrapper):
    def __init__(self, env, seconds):
        super().__init__(env)
        self.seconds = seconds

    def step(self, action):
        time.sleep(self.seconds)
        return self.env.step(action)


class Judge:
    """Evaluates at the task's cadence, and says when to stop."""

    def __init__(self, task, seed, cut_off):
        self.task = task
        self.envs = gym.make_vec(ENV, task["episodes"], "sync")
        self.envs.reset(seed=seed + 1000)
        self.cut_off = cut_off
        self.due = task["every"]
        self.found = {"seconds": math.inf, "stopped at": cut_off, "best": -math.inf, "steps": 0}

    def is_done(self, steps, act):
        self.found["steps"] = int(steps)
        if steps >= self.due:
            self.due = steps + self.task["every"]
            self.found["best"] = max(self.found["best"], self.score(act))
        if self.found["best"] >= self.task["target"]:
            self.found["seconds"] = age()
        return self.found["seconds"] < math.inf or age() > self.cut_off

    def score(self, act):
        obs, _ = self.envs.reset()
        returns = np.zeros(len(obs))
        running = np.ones(len(obs), bool)
        while running.any():
            obs, reward, terminated, truncated, _ = self.envs.step(act(obs))
            returns += reward * running
            running &= ~(terminated | truncated)
        return float(returns.mean())


def sb3(algorithm, task, envs, seed, cut_off):
    """Forking spares each subprocess the import of torch."""
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.vec_env import SubprocVecEnv

    from peers.sb3 import DQN_SETTINGS, Until

    vector = SubprocVecEnv([lambda: Waiting(gym.make(ENV), task["wait"])] * envs, "fork")
    if algorithm == "dqn":
        exploring = {"exploration_fraction": 12_000 / 10**7, "exploration_final_eps": 0.1}
        network = {"net_arch": [256, 256]}
        model = DQN("MlpPolicy", vector, policy_kwargs=network, seed=seed, **DQN_SETTINGS[ENV], **exploring)
    else:
        sizes = {"n_steps": 16_384 // envs, "batch_size": 64, "n_epochs": 4}
        model = PPO("MlpPolicy", vector, gamma=0.999, gae_lambda=0.98, ent_coef=0.01, seed=seed, **sizes)
    judge = Judge(task, seed, cut_off)

    def act(obs):
        return model.predict(obs, deterministic=True)[0]

    model.learn(10**7, Until(lambda: judge.is_done(model.num_timesteps, act)))
    vector.close()
    return judge.found


def rllib(task, envs, seed, cut_off):
    """PPO, with a process for each environment. Its DQN makes too few updates a second to compete."""
    from peers.rllib import started_ray

    with started_ray():
        from ray.rllib.algorithms.ppo import PPOConfig
        from ray.tune import register_env

        register_env("waiting", lambda _: Waiting(gym.make(ENV), task["wait"]))
        config = (
            PPOConfig()
            .environment("waiting")
            .env_runners(num_env_runners=0, num_envs_per_env_runner=envs, gym_env_vectorize_mode="async")
            .training(train_batch_size_per_learner=16_384, minibatch_size=64, num_epochs=4, lr=3e-4)
            .training(gamma=0.999, lambda_=0.98, entropy_coeff=0.01, vf_clip_param=1e6, grad_clip=0.5)
            .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
            .debugging(seed=seed)
        )
        trainer = config.build_algo()
        judge = Judge(task, seed, cut_off)

        def act(obs):
            logits = trainer.get_module().forward_inference({"obs": torch.from_numpy(obs)})
            return logits["action_dist_inputs"].argmax(dim=1).numpy()

        while not judge.is_done(trainer.train()["env_runners"]["num_env_steps_sampled_lifetime"], act):
            continue
        trainer.stop()
        return judge.found
