"""Environments with the habits that other libraries allow."""

import os
import random

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces


class Plain(gym.Env):
    """Five steps, each worth 2."""

    observation_space = spaces.Box(0, 9, (1,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), self.info()

    def step(self, action):
        self.take(action)
        self.time += 1
        return self.observe(), self.reward(), False, self.time >= 5, self.info()

    def observe(self):
        return np.full(1, self.time, np.float32)

    def reward(self):
        return 2.0

    def info(self):
        return {}

    def take(self, action):
        pass


class Strict(Plain):
    """At time t, only the action t % 4 is legal."""

    def legal(self):
        return np.arange(4) == self.time % 4

    def take(self, action):
        assert self.legal()[action], "an illegal action"


class MaskInInfo(Strict):
    def info(self):
        return {"action_mask": self.legal().astype(np.int8)}


class MaskByMethod(Strict):
    def action_masks(self):
        return self.legal().tolist()


class MaskForEachElement(Plain):
    action_space = spaces.MultiDiscrete([2, 2])

    def info(self):
        return {"action_mask": (np.array([0, 1]), np.array([1, 0]))}

    def take(self, action):
        assert action.tolist() == [1, 0], "an illegal action"


class LateMask(Plain):
    def info(self):
        return {"action_mask": np.ones(4)} if self.time else {}


class Steered(Plain):
    action_space = spaces.Box(3, 5, (1,))


class Worded(Plain):
    observation_space = spaces.Dict(
        mission=spaces.Text(9), seen=spaces.Tuple([spaces.Text(9), Plain.observation_space])
    )

    def observe(self):
        return {"mission": "go", "seen": ("door", super().observe())}


class Alone(Plain):
    is_open = False

    def __init__(self):
        if Alone.is_open:
            raise RuntimeError("the simulator is running already")
        Alone.is_open = True

    def close(self):
        Alone.is_open = False


class Drawing(Plain):
    def __init__(self):
        self.bonus = np.random.rand()

    def reward(self):
        return self.bonus + np.random.randn() + random.random() + torch.rand(()).item()


class Meddling(Plain):
    """It relies on what it has changed."""

    def __init__(self):
        os.chdir("assets")
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)

    def take(self, action):
        assert os.path.basename(os.getcwd()) == "assets"
        assert torch.zeros(1).dtype == torch.float64


class Awkward(MaskInInfo, Alone):
    def __init__(self):
        Alone.__init__(self)
        Meddling.__init__(self)


class Torchy(Plain):
    def observe(self):
        return torch.full((1,), float(self.time), requires_grad=True)

    def reward(self):
        return torch.tensor(2.0, requires_grad=True)

    def take(self, action):
        action.clamp(0, 1)


class TorchyWithArrays(Torchy):
    def take(self, action):
        action.astype(int)


def vector(num_envs, kind="Plain", mode="NextStep"):
    return gym.vector.SyncVectorEnv([globals()[kind]] * num_envs, autoreset_mode=mode)


def three():
    return vector(3)


def normalized_vector(num_envs):
    return gym.wrappers.vector.NormalizeReward(vector(num_envs))


class TorchyVector(gym.vector.VectorEnv):
    single_observation_space = Plain.observation_space
    single_action_space = Plain.action_space

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.inner = vector(num_envs)

    def reset(self, **kwargs):
        return torch.tensor(self.inner.reset(**kwargs)[0], requires_grad=True), {}

    def step(self, actions):
        obs, reward, *flags, _ = map(np.asarray, self.inner.step(actions.numpy()))
        return torch.tensor(obs), torch.tensor(reward, requires_grad=True), *map(torch.tensor, flags), {}


gym.register("ToyTorchy-v0", Torchy)
