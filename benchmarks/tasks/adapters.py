"""bsuite and dm_control as Gymnasium environments. Each imports its package only when it is built."""

import inspect
import os

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete


class Bsuite(gym.Env):
    """One of bsuite's experiments, with one of its settings."""

    def __init__(self, experiment, **settings):
        from bsuite.bsuite import EXPERIMENT_NAME_TO_ENVIRONMENT

        load = EXPERIMENT_NAME_TO_ENVIRONMENT[experiment]
        takes_seed = "seed" in inspect.signature(load).parameters
        self._load = lambda seed: load(**settings, **({"seed": seed} if takes_seed else {}))
        self._env = self._load(None)
        self.observation_space = Box(-np.inf, np.inf, (int(np.prod(self._env.observation_spec().shape)),))
        self.action_space = Discrete(self._env.action_spec().num_values)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:  # bsuite takes a seed only when it builds an environment.
            self._env = self._load(int(self.np_random.integers(2**32)))
        return self._env.reset().observation.ravel(), {}

    def step(self, action):
        step = self._env.step(int(action))
        return step.observation.ravel(), float(step.reward), step.last(), False, {}


class Control(gym.Env):
    """A task of dm_control, from its state. An action is held for `repeat` of an episode's 1,000 frames."""

    def __init__(self, domain, task, repeat):
        os.environ.setdefault("MUJOCO_GL", "disable")  # Nothing is drawn.
        from dm_control import suite

        self._env, self._repeat = suite.load(domain, task), repeat
        actions = self._env.action_spec()
        size = sum(int(np.prod(part.shape)) for part in self._env.observation_spec().values())
        self.observation_space = Box(-np.inf, np.inf, (size,))
        self.action_space = Box(np.float32(actions.minimum), np.float32(actions.maximum), actions.shape)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._env.task.random.seed(self.np_random.integers(2**32))
        return self._flat(self._env.reset()), {}

    def step(self, action):
        reward = 0.0
        for _ in range(self._repeat):
            frame = self._env.step(action)
            reward += float(frame.reward)
            if frame.last():
                break
        terminated = frame.last() and frame.discount == 0
        return self._flat(frame), reward, bool(terminated), frame.last() and not terminated, {}

    @staticmethod
    def _flat(frame):
        return np.concatenate([np.ravel(part) for part in frame.observation.values()], dtype=np.float32)


def without_velocities(name, kept):
    """A Gymnasium task whose observation is cut to its first `kept` elements, which are the positions."""
    env = gym.make(name)
    space = env.observation_space
    positions = Box(space.low[:kept], space.high[:kept], dtype=space.dtype)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[:kept], positions)
