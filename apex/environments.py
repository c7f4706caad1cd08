"""Environments that the presets name. Saved runs name them too, so their import paths are fixed."""

from typing import Any

import gymnasium as gym
import numpy as np

Observation = dict[str, np.ndarray]


class BitFlip(gym.Env[Any, Any]):
    """Turn one random string of bits into another, a bit at a time (Andrychowicz et al., 2017).

    Each step costs 1, but for the one that reaches the goal. An episode is cut off after `bits` steps.
    """

    def __init__(self, bits: int = 20) -> None:
        if type(bits) is not int or bits < 1:
            raise ValueError(f"bits should be a whole number above 0, not {bits!r}")
        names = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = gym.spaces.Dict({name: gym.spaces.MultiBinary(bits) for name in names})
        self.action_space = gym.spaces.Discrete(bits)
        self._bits = bits

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        self._state = self._goal = self._random_bits()
        while np.array_equal(self._state, self._goal):
            self._goal = self._random_bits()
        return self._observation(), {}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        self._state[action] ^= 1
        is_success = bool(self.compute_terminated(self._state, self._goal, {}))
        is_cut_off = self._steps == self._bits and not is_success
        return self._observation(), is_success - 1.0, is_success, is_cut_off, {"is_success": is_success}

    def compute_reward(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        return np.float32(self.compute_terminated(achieved_goal, desired_goal, info)) - 1

    def compute_terminated(self, achieved_goal: np.ndarray, desired_goal: np.ndarray, info: Any) -> Any:
        """Of one goal, or of each in a batch."""
        return (achieved_goal == desired_goal).all(axis=-1)

    def _random_bits(self) -> np.ndarray:
        return self.np_random.integers(2, size=self._bits, dtype=np.int8)

    def _observation(self) -> Observation:
        parts = {"observation": self._state, "achieved_goal": self._state, "desired_goal": self._goal}
        return {name: bits.copy() for name, bits in parts.items()}
