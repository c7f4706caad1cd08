"""Simulators that step a batch: in JAX by gymnax's new interface, and in torch as Isaac Lab does."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces


class WalkParams(NamedTuple):
    max_steps_in_episode: int = 5
    goal: float = 3.0


class Walk:
    """Action 1 is a step ahead. The observation is the place and the time, and so is the reward's sum."""

    default_params = WalkParams()

    def observation_space(self, params):
        return spaces.Box(0, 9, (2,), np.float32)

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        import jax.numpy as jnp

        return jnp.zeros(2), jnp.zeros(2)

    def step(self, key, state, action, params):
        import jax.numpy as jnp

        last = state + jnp.array([action, 1])
        terminated, truncated = last[0] >= params.goal, last[1] >= params.max_steps_in_episode
        state = jnp.where(terminated | truncated, 0, last)
        info = {"final_observation": last, "is_success": terminated, "effort": 2.0 * action}
        return state, state, 1.0 * action, terminated, truncated, info


class Scaled(Walk):
    def step(self, key, state, action, params):
        obs, *others = super().step(key, state, action, params)
        return 100 * obs, *others


class Lab:
    """Name the sign of a number. A wrong answer ends the episode, and so does a limit of four steps."""

    def __init__(self, num_envs=4, flags=1):
        self.num_envs, self.flags = num_envs, flags
        parts = {name: spaces.Box(-np.inf, np.inf, (1,), np.float32) for name in ("policy", "critic")}
        self.single_observation_space = spaces.Dict(parts)
        self.single_action_space = spaces.Box(-1, 1, (1,), np.float32)

    def reset(self):
        import torch

        self.t = torch.zeros(self.num_envs)
        self.obs = {"policy": torch.randn(self.num_envs, 1), "critic": torch.zeros(self.num_envs, 1)}
        return self.obs, {}

    def step(self, actions):
        is_wrong = (actions * self.obs["policy"])[:, 0] <= 0
        self.t += 1
        is_late = (self.t == 4) & ~is_wrong
        self.t[is_wrong | is_late] = 0
        self.obs["policy"].normal_()  # In place, as such simulators do.
        self.obs["critic"][:, 0] = self.t
        flags = [is_wrong | is_late] if self.flags == 1 else [is_wrong, is_late]
        return self.obs, (~is_wrong).float(), *flags, {"time_outs": is_late}
