"""Exploration noise that lasts over steps, and so carries an agent somewhere."""

import math
from typing import Any

import numpy as np

_RATIO = 4  # Each process lasts about this many times as long as the one before.


class LastingNoise:
    """Stands in for a generator. Each draw is standard normal, but resembles the draws before it.

    It is a sum of Ornstein-Uhlenbeck processes that last from one step to `steps`. That is close to pink
    noise, which suits more tasks than any one duration does (Eberhard et al., 2023).

    Attributes:
        lanes: for each row of the next draw, the index of the agent whose noise it continues. With None,
            row i continues noise i.
    """

    def __init__(self, rng: np.random.Generator, steps: int) -> None:
        self.lanes: np.ndarray | None = None
        self._rng = rng
        durations = np.geomspace(1, steps, math.ceil(math.log(steps, _RATIO)) + 1)
        self._kept = (1 - 1 / durations)[:, None, None]
        self._renewed = np.sqrt(1 - self._kept**2)
        self._parts = np.zeros((len(durations), 0, 0))

    def standard_normal(self, shape: tuple[int, int], dtype: Any = np.float64) -> np.ndarray:
        """Draw the next noise. `shape` is [rows, action dimensions]."""
        rows, size = shape
        count, known, _ = self._parts.shape
        lanes = np.arange(rows) if self.lanes is None else self.lanes
        if (more := lanes.max() + 1 - known) > 0:
            new = self._rng.standard_normal((count, more, size))
            self._parts = np.concatenate([self._parts, new], axis=1) if known else new
        parts = self._kept * self._parts[:, lanes]
        parts += self._renewed * self._rng.standard_normal(parts.shape)
        self._parts[:, lanes] = parts
        return np.asarray(parts.sum(axis=0) / math.sqrt(count), dtype)
