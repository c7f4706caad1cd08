"""The course of the training return over a run, in bounded memory."""

from collections.abc import Mapping

import numpy as np

_MOST_POINTS = 512
_BARS = "▁▂▃▄▅▆▇█"


class Trend:
    def __init__(self) -> None:
        self._steps: list[float] = []
        self._returns: list[float] = []

    def add(self, report: Mapping[str, float]) -> None:
        if "episode_return" not in report or (self._steps and report["env_steps"] <= self._steps[-1]):
            return
        if len(self._steps) >= _MOST_POINTS:
            self._returns = self._sampled(_MOST_POINTS // 2).tolist()
            self._steps = np.linspace(self._steps[0], self._steps[-1], _MOST_POINTS // 2).tolist()
        self._steps.append(report["env_steps"])
        self._returns.append(report["episode_return"])

    def earlier(self) -> float | None:
        """Return what the return was three quarters of the way through the steps so far."""
        return float(self._sampled(5)[-2]) if len(self._steps) > 1 else None

    def bars(self, width: int) -> str:
        """Draw the returns as a sparkline, scaled between the lowest and the highest."""
        if len(self._steps) < 2:
            return ""
        returns = self._sampled(width)
        heights = (returns - returns.min()) / (np.ptp(returns) or 1)
        return "".join(_BARS[round(height * (len(_BARS) - 1))] for height in np.nan_to_num(heights).tolist())

    def _sampled(self, count: int) -> np.ndarray:
        return np.interp(np.linspace(self._steps[0], self._steps[-1], count), self._steps, self._returns)
