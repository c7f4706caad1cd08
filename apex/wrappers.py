"""Wrappers that the presets name. Saved runs name them too, so their import paths are fixed."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np


def keep_observations(env: gym.Env[Any, Any], indices: Sequence[int]) -> gym.Env[Any, Any]:
    """Show only some elements of a vector observation, which makes a task need memory."""
    space = env.observation_space
    kept = np.asarray(indices)
    if not isinstance(space, gym.spaces.Box):
        raise TypeError(f"keep_observations needs a Box observation, not {space}")
    smaller = gym.spaces.Box(space.low[kept], space.high[kept], dtype=space.low.dtype.type)
    return gym.wrappers.TransformObservation(env, lambda obs: obs[kept], smaller)
