"""Measures how busy the workers and the learner are, so that the run can adjust its sizes as it goes."""

from typing import NamedTuple

import numpy as np

from apex.metrics.counters import Counters
from apex_plumbing import clock

_COUNTERS = (
    "env_steps_total",
    "learner_steps_trained_total",
    "actors_busy_seconds_total",
    "learner_busy_seconds_total",
)


class Load(NamedTuple):
    """Rates per second: `busy_workers` is how many worked at a time, and `busy_learner` a share of time."""

    env_steps: float
    steps_trained: float
    busy_workers: float
    busy_learner: float


class Meter:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self.restart()

    def restart(self) -> None:
        self._since = clock.awake()
        self._before = self._totals()

    def read(self, seconds: float) -> Load | None:
        """Return the load since the last reading, or None if fewer than `seconds` have passed."""
        if (passed := clock.awake() - self._since) < seconds:
            return None
        load = Load(*((self._totals() - self._before) / passed).tolist())
        self.restart()
        return load

    def _totals(self) -> np.ndarray:
        return np.array([self._counters.total(name) for name in _COUNTERS], float)
