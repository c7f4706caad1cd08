"""Gives more environments to the ways of exploring that pay. See docs/exploration.md.

It goes by steps and episodes, and never by a clock, so that a seeded run repeats.
"""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel

from apex_plumbing.schedule import Schedule
from learner.exploration import Assignment, Exploration, Ladder, Stage, Way

# The ways are judged after each period. It has at least so many steps, and so many narrow episodes.
_PERIOD_STEPS = 2000
_PERIOD_EPISODES = 8
_MOST_EPISODES = 10_000  # Of all ways. They end a period in which the narrow episodes do not end.
_KEPT_PAY = 0.7  # The share of a way's pay that the next period inherits.

# A mean return is progress if it beats the best by so many standard errors, and by this share of the way
# from the worst mean to the best.
_STANDARD_ERRORS = 3
_LEAST_GAIN = 0.1
# A run has stalled once it has gone without progress for this many times the steps that it took to make it.
_PATIENCE = 2
_LEAST_PATIENCE = 5000  # Steps.
_LEAST_EPISODES = 64  # Narrow ones. Fewer could hide progress, unless they all have the same return.

# The environments are spread over at least so many places. If they are fewer, they take turns in them.
_PLACES = 16
# By `Way`. The deep one has its own only in a stall.
_LEAST_SHARES = np.array([3 / 8, 1 / 8, 3 / 8])
# Where random actions lead nowhere, as in continuous control, a member's crude play holds the agent back.
_LEAST_SHARES_WITHOUT_WIDE = np.array([3 / 8, 0, 1 / 8])
_GOLDEN = (math.sqrt(5) - 1) / 2


class Record(BaseModel):
    """What the periods so far have shown.

    Attributes:
        pay: by `Way`, the mean amount by which its episodes have lately beaten the mean of all ways.
        best: the mean return of the narrow episodes at the last progress, which was at `progress_step`.
        worst: the lowest mean return of any way in any period.
        evidence: the narrow episodes since the last progress. A period in which they tie counts as enough.
    """

    periods: int = 0
    period_start: int = 0
    pay: tuple[float, float, float] = (0.0, 0.0, 0.0)
    best: float | None = None
    worst: float | None = None
    progress_step: int = 0
    evidence: int = 0

    @property
    def has_stalled(self) -> bool:
        waited = self.period_start - self.progress_step
        patience = max(_PATIENCE * self.progress_step, _LEAST_PATIENCE)
        return waited >= patience and self.evidence >= _LEAST_EPISODES

    def after(self, returns: list[np.ndarray], env_steps: int) -> "Record":
        """The record after one more period, which had these returns, by `Way`."""
        means = [float(of_way.mean()) for of_way in returns if len(of_way)]
        is_tie = np.ptp(np.concatenate(returns)) == 0
        gains = [np.maximum(of_way - np.mean(means), 0) for of_way in returns]
        paid = np.array([0.0 if is_tie or not len(gain) else gain.mean() for gain in gains])
        worst = min(means if self.worst is None else [*means, self.worst])
        changes = {
            "periods": self.periods + 1,
            "period_start": env_steps,
            "pay": tuple((_KEPT_PAY * np.array(self.pay) + (1 - _KEPT_PAY) * paid).tolist()),
            "worst": worst,
        }
        if len(narrow := returns[Way.NARROW]):
            is_flat = len(narrow) >= _PERIOD_EPISODES and np.ptp(narrow) == 0
            changes["evidence"] = self.evidence + (_LEAST_EPISODES if is_flat else len(narrow))
            if self.best is None:  # If all returns are the same, there has been nothing to learn from.
                changes |= {"best": float(narrow.mean()), "progress_step": 0 if is_tie else env_steps}
            elif narrow.mean() - self.best > _margin(narrow, self.best - worst):
                changes |= {"best": float(narrow.mean()), "progress_step": env_steps, "evidence": 0}
        return self.model_copy(update=changes)


def _margin(returns: np.ndarray, span: float) -> float:
    return max(_STANDARD_ERRORS * float(returns.std()) / math.sqrt(len(returns)), _LEAST_GAIN * span)


class AdaptiveExploration(Exploration):
    """Each way has a least share of the environments, and the rest is shared out by their pay.

    Args:
        search_epsilon: the highest rate of the wide way. With None, there is no such way.
        is_always_deep: explore as in a stall from the first step on.
    """

    def __init__(
        self,
        ladder: Ladder,
        epsilon: float | Schedule | None,
        search_epsilon: float | None,
        is_always_deep: bool,
    ) -> None:
        super().__init__(ladder, epsilon, search_epsilon)
        self._is_always_deep = is_always_deep
        self._returns: list[list[float]] = [[] for _ in Way]  # Of the period that is under way.
        self._take(Record())

    @property
    def needs_members(self) -> bool:
        return bool(self._shares[Way.DEEP])

    def played(self, ways: np.ndarray, returns: np.ndarray, env_steps: int) -> None:
        for way in Way:
            self._returns[way] += returns[ways == way].tolist()
        is_long = env_steps - self._record.period_start >= _PERIOD_STEPS
        episodes = sum(map(len, self._returns))
        has_narrow = self._last is None or Way.NARROW in self._last[1].ways  # A few environments take turns.
        awaited = len(self._returns[Way.NARROW]) if has_narrow else episodes
        if episodes >= _MOST_EPISODES or (is_long and awaited >= _PERIOD_EPISODES):
            self._take(self._record.after([np.array(of_way) for of_way in self._returns], env_steps))
            self._returns = [[] for _ in Way]

    def metrics(self, stage: Stage) -> dict[str, float]:
        shares = {f"actors_share_{way.name.lower()}": float(self._shares[way]) for way in Way}
        return super().metrics(stage) | shares | {"actors_stalled": float(self._record.has_stalled)}

    def state(self) -> dict[str, Any]:
        return self._record.model_dump()

    def restore(self, saved: dict[str, Any]) -> None:
        self._take(Record.model_validate(saved))

    def _take(self, record: Record) -> None:
        self._record = record
        self._last = None
        has_wide = self._search_epsilon is not None
        goes_deep = self._is_always_deep or record.has_stalled
        least = (_LEAST_SHARES if has_wide else _LEAST_SHARES_WITHOUT_WIDE) * [1, 1, goes_deep]
        claims = np.square(np.array(record.pay) / (max(record.pay) or 1)) * [1, has_wide, 1]
        if self._is_always_deep:
            claims[Way.DEEP] += 1
        elif not record.periods:
            claims = np.array([3.0, has_wide, 0])
        elif not claims.any():  # Every episode has had the same return.
            claims = np.array([not has_wide, has_wide, goes_deep], float)
        shares = least + (1 - least.sum()) * claims / claims.sum()
        self._shares = _counts(shares, _PLACES) / _PLACES

    def _assignment(self, envs: int, warming_up: bool, epsilon: float | None) -> Assignment:
        if self._shares[Way.NARROW] == 1:
            return super()._assignment(envs, warming_up, epsilon)
        places = max(envs, _PLACES)
        narrow, wide, deep = counts = _counts(self._shares, places)
        rates = [
            self._ladder(narrow, warming_up, epsilon)[::-1],
            self._ladder(wide, warming_up, self._search_epsilon) if wide else np.zeros(0),
            np.zeros(deep),
        ]
        turn = self._record.periods * _GOLDEN % 1
        # Before the first period ends, a lone environment has the middle place, which explores a little.
        taken = ((np.arange(envs) + (turn + 0.5) % 1) * places / envs).astype(int)
        return Assignment(np.repeat(list(Way), counts)[taken], np.concatenate(rates)[taken])

    def _highest_rate(self, stage: Stage) -> float | None:
        return self._epsilon_at(stage)


def _counts(shares: np.ndarray, total: int) -> np.ndarray:
    return np.diff(np.round(np.cumsum(shares) * total).astype(int), prepend=0)
