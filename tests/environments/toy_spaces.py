"""Environments with the spaces and the habits that users' own have. A config names a space by its key."""

import copy
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from toys import Counting

SPACES = {
    "bit": Discrete(2),
    "unit": Box(-1, 1, (1,)),
    "offset": Discrete(3, start=-1),
    "no choice": Discrete(1, start=2),
    "pair": MultiDiscrete([3, 2]),
    "grid": MultiDiscrete([[2, 3], [1, 2]], start=[[-4, 0], [7, 1]], dtype=np.int8),
    "switches": MultiBinary(2),
    "many switches": MultiBinary(20),
    "too many switches": MultiBinary(60),
    "scalar": Box(0, 1, ()),
    "uneven": Box(np.array([-1, 100, 3.0]), np.array([0.1, 500, 3]), dtype=np.float64),
    "matrix": Box(0.1, 0.3, (2, 2), np.float16),
    "whole": Box(-2, 3, (2,), np.int32),
    "nested choices": Dict(move=Tuple([Discrete(2, start=5), MultiBinary(1)]), fire=Discrete(2)),
    "numbered": Dict({0: Discrete(2), 1: Tuple([Dict({0: Discrete(2, start=3)})])}),
    "mixed": Dict(gear=Discrete(3, start=-1), pedals=Tuple([Box(0, 5, (2,)), MultiBinary(2)])),
    "tuple": Tuple([Discrete(32), Discrete(11, start=1), Discrete(2)]),
    "nested": Dict(b=Dict(y=Box(-9, 9, (2, 2)), x=Discrete(3, start=-1)), a=MultiDiscrete([2, 4])),
    "camera": Dict(image=Box(0, 255, (3, 6, 5), np.uint8), speed=Box(0, 9, ())),
    "far": Box(1e9, 1e9 + 1, (2,), np.float64),
    "grey": Box(0, 255, (40, 40, 1), np.uint8),
    "planes": Box(0, 255, (3, 64, 64), np.uint8),
    "flat picture": Box(0, 255, (9, 50), np.uint8),
    "tiny picture": Box(0, 255, (2, 2, 3), np.uint8),
    "stacked pictures": Box(0, 255, (4, 8, 9, 3), np.uint8),
    "booleans": Box(0, 1, (10, 10, 4), bool),
    "depth map": Box(0, 1, (40, 36)),
    "far grid": Box(1e6, np.inf, (5, 5, 2), np.float64),
    "bytes": Box(0, 255, (2,), np.uint8),
    "unbounded": Box(-np.inf, np.inf, (2,)),
    "half bounded": Dict(turn=Discrete(2), push=Box(0, np.inf, (1,))),
    "largest floats": Box(np.finfo(np.float32).min, np.finfo(np.float32).max, (1,)),
    "sequence": spaces.Sequence(Discrete(2)),
    "graph": spaces.Graph(Box(0, 1, (2,)), None),
    "mission": Dict(view=Discrete(2), goal=Tuple([spaces.Text(5)])),
    "one of": spaces.OneOf([Discrete(2), Box(0, 1, (1,))]),
    "hollow": Tuple([Discrete(2), Dict()]),
    "odd keys": Dict({(0, 1): Discrete(2)}),
    "clashing keys": Dict({"a/b": Discrete(2), "a": Dict(b=Discrete(2))}),
    "vast": Discrete(10**6),
    "short mask": Dict(action_mask=MultiBinary(2)),
    "split mask": Dict(action_mask=Tuple([MultiBinary(3), MultiBinary(2)])),
    "mask by part": Dict(action_mask=MultiBinary(5)),
}


def leaves(space, value):
    """Each array space in `space`, with its part of `value`."""
    if isinstance(space, Dict | Tuple):
        assert isinstance(value, dict if isinstance(space, Dict) else tuple)
        keys = space.keys() if isinstance(space, Dict) else range(len(space))
        return [found for key in keys for found in leaves(space[key], value[key])]
    return [(space, np.asarray(value))]


def is_legal(space, action):
    return all(
        (part.shape, part.dtype) == (leaf.shape, leaf.dtype) and leaf.contains(part)
        for leaf, part in leaves(space, action)
    )


def _reordered(value):
    if isinstance(value, dict):
        return {key: _reordered(value[key]) for key in reversed(value)}
    return tuple(map(_reordered, value)) if isinstance(value, tuple) else value


class Strict(gym.Env):
    """Shows random observations, with keys in another order than its space's. An illegal action raises."""

    def __init__(self, obs="unit", action="bit", length=3):
        self.observation_space, self.action_space = copy.deepcopy((SPACES[obs], SPACES[action]))
        self.length, self.shown, self.taken = length, [], []

    def observe(self):
        self.shown.append(self.observation_space.sample())
        return _reordered(self.shown[-1])

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed or 0)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert is_legal(self.action_space, action), action
        self.t += 1
        self.taken.append(action)
        return self.observe(), 1.0, self.t == self.length, False, {}


class Telling(Strict):
    """Shows one of two observations, which differ in their last leaf alone. It pays for saying which."""

    def __init__(self, obs, action):
        super().__init__(obs, action)
        self.observation_space.seed(0)
        first, second = self.observation_space.sample(), self.observation_space.sample()
        self.faces = first, _with_last_leaf(self.observation_space, first, second)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.bit = int(self.np_random.integers(2))
        return _reordered(self.faces[self.bit]), {}

    def step(self, action):
        assert is_legal(self.action_space, action), action
        leaf, part = leaves(self.action_space, action)[-1]
        middle = (leaf.low + leaf.high).flat[0] / 2 if isinstance(leaf, Box) else getattr(leaf, "start", 0)
        return self.faces[0], float((part.flat[0] > np.ravel(middle)[0]) == self.bit), True, False, {}


def _with_last_leaf(space, value, other):
    if isinstance(space, Dict):
        last = list(space)[-1]
        return value | {last: _with_last_leaf(space[last], value[last], other[last])}
    if isinstance(space, Tuple):
        return (*value[:-1], _with_last_leaf(space[-1], value[-1], other[-1]))
    return space.start + (value - space.start + 1) % space.n if isinstance(space, Discrete) else other


class MaskedPair(gym.Env):
    """One step: a mask allows one of the six actions, or one choice in each part. The last one is empty."""

    action_space = MultiDiscrete([3, 2], start=[1, 0])

    def __init__(self, by_part=False):
        self.by_part = by_part
        self.observation_space = Dict(action_mask=Box(0, 1, (5 if by_part else 6,), np.int8))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        first, second = self.legal = self.np_random.integers([3, 2])
        mask = np.zeros(5 if self.by_part else 6)
        mask[[first, 3 + second] if self.by_part else 2 * first + second] = 1
        return {"action_mask": mask}, {}

    def step(self, action):
        assert (action - self.action_space.start == self.legal).all()
        return {"action_mask": np.zeros(5 if self.by_part else 6)}, 1.0, False, True, {}


VALUES = {
    "nan": np.nan,
    "inf": np.inf,
    "-inf in an array": np.array([-np.inf]),
    "vast": 1e39,
    "array": np.array([2.0], np.float32),
    "matrix": np.array([[2]]),
    "list": [2],
    "no axes": np.array(2.0),
    "true in an array": np.array([True]),
    "two": np.array([1.0, 2.0]),
    "none": None,
    "by name": {"progress": 1.0},
    "nan speed": {"gear": 0, "speed": np.array([0, np.nan])},
    "overflowing speed": {"gear": 0, "speed": np.array([1e300, 0])},
    "long speed": {"gear": 0, "speed": np.zeros(3)},
    "scalar speed": {"gear": 0, "speed": 0.0},
    "no gear": {"speed": np.zeros(2)},
    "half a gear": {"gear": 0.5, "speed": np.zeros(2)},
    "loose types": {"gear": 1.0, "speed": [1, 2], "extra": "ignored"},
}


class Giving(gym.Env):
    """Five steps. At step `at` of each episode, where 0 is the reset, one `field` is one of `VALUES`."""

    observation_space = Dict(gear=Discrete(2), speed=Box(-np.inf, np.inf, (2,)))

    def __init__(self, field, value, at, action="bit"):
        self.odd, self.at, self.action_space = {field: VALUES[value]}, at, SPACES[action]

    def values(self):
        obs = {"gear": 0, "speed": np.zeros(2, np.float32)}
        usual = {"obs": obs, "reward": 1.0, "terminated": self.t == 5, "truncated": False}
        return tuple((usual | (self.odd if self.t == self.at else {})).values())

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.values()[0], {}

    def step(self, action):
        self.t += 1
        return *self.values(), {}


class Shared(Counting):
    """All instances show one array, which they change in place."""

    array = np.zeros(3, np.float32)
    made = 0

    def __init__(self):
        super().__init__(length=3 + Shared.made % 2)
        Shared.made += 1

    def observe(self):
        self.array[:] = super().observe()
        return self.array


class Configured(Counting):
    """Takes its settings out of one dict, and ignores its seed."""

    def __init__(self, config):
        super().__init__(config.pop("length"))

    def reset(self, seed=None, options=None):
        return super().reset()


class FourValues(Counting):
    def step(self, action):
        obs, reward, terminated, _, info = super().step(action)
        return obs, reward, terminated, info


class NoInfo(Counting):
    def reset(self, **kwargs):
        return super().reset(**kwargs)[0]


class NoSeed(Counting):
    def reset(self):
        return super().reset()


class NoSubclass:
    observation_space, action_space = Counting.observation_space, Counting.action_space
    reset, step = Counting.reset, Counting.step


class OldWrapper(gym.Wrapper):
    def step(self, action):
        return self.env.step(action)[:4]


class NoSpaces(gym.Env):
    pass


def vector():
    return gym.make_vec("CartPole-v1", 2)


def nothing():
    pass


class Unwilling(Counting):
    """Raises, exits or blocks `where` it is told to. With a `token`, only while that file exists."""

    def __init__(self, how, where, token=None):
        super().__init__()
        self.how, self.where, self.token = how, where, token
        self.fail("build")

    def fail(self, here):
        if here != self.where or (self.token and not Path(self.token).exists()):
            return
        if self.token:
            Path(self.token).unlink()
        if self.how == "exit":
            sys.exit(3)
        if self.how == "block":
            time.sleep(600)
        raise OSError("the licence server is down")

    def reset(self, **kwargs):
        self.fail("reset")
        return super().reset(**kwargs)

    def step(self, action):
        self.fail("step")
        return super().step(action)


class Seeded(Counting):
    seeds = []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seeds.append(seed)
        return super().reset(seed=seed)


class Pictures(Counting):
    observation_space = SPACES["planes"]

    def observe(self):
        return np.full((3, 64, 64), self.t, np.uint8)


class Dawdling(torch.nn.Module):
    """An encoder that is slow to train."""

    def __init__(self, shapes):
        super().__init__()

    def forward(self, obs):
        time.sleep(0.02 * self.training)
        return obs["obs"][:, :, 0, 0]


gym.register("ToyFourValues-v0", FourValues)
gym.register("ToyNoInfo-v0", NoInfo)
gym.register("ToyNoSeed-v0", NoSeed)
gym.register("ToyNoSubclass-v0", NoSubclass)
gym.register("ToyGiving-v0", Giving)
gym.register("ToyConfigured-v0", Configured)

_TINY = {
    "dqn": {"learner.batch_size": 16, "replay.warmup": 16, "replay.samples_per_insert": 1},
    "r2d2": {"learner.batch_size": 8, "replay.warmup": 16, "replay.samples_per_insert": 1}
    | {"algo.lstm": 16, "algo.length": 2, "algo.burn_in": 1, "algo.n_step": 2},
    "ppo": {"learner.batch_size": 16, "algo.rollout": 4, "algo.epochs": 1},
}


def tiny(algo, toy, steps=48, **kwargs):
    """The settings of a run that makes a few updates."""
    return _TINY.get(algo, _TINY["dqn"]) | {
        "env.id": f"toy_spaces:{toy}",
        "env.kwargs": kwargs,
        "algo.name": algo,
        "algo.hidden": [16],
        "actors.envs": 2,
        "stop.env_steps": steps,
        "eval.episodes": 2,
    }
