"""Exploration noise that lasts over steps, and so carries an agent somewhere."""

import math
from typing import Any

import numpy as np

_RATIO = 4  # Between the durations of neighbouring parts.


class LastingNoise:
    """Stands in for a generator. Each draw is standard normal, but resembles the draws before it.

    It is a sum of Ornstein-Uhlenbeck processes that last from one step to `steps`. That is close to pink
    noise, which suits more tasks than any one duration does (Eberhard et al., 2023).
    """

    def __init__(self, rng: np.random.Generator, steps: int) -> None:
        self._rng = rng
        durations = np.geomspace(1, steps, math.ceil(math.log(steps, _RATIO)) + 1)
        self._kept = (1 - 1 / durations)[:, None, None]
        self._renewed = np.sqrt(1 - self._kept**2)
        self._parts = np.zeros((len(durations), 0, 0))

    def standard_normal(self, shape: tuple[int, int], dtype: Any = np.float64) -> np.ndarray:
        """[environments, action dimensions]. In a game the number of rows may vary from step to step."""
        rows, size = shape
        count, known, _ = self._parts.shape
        if rows > known:
            self._parts = self._rng.standard_normal((count, rows, size))
        parts = self._parts[:, :rows]
        parts *= self._kept
        parts += self._renewed * self._rng.standard_normal(parts.shape)
        return np.asarray(parts.sum(axis=0) / math.sqrt(count), dtype)
