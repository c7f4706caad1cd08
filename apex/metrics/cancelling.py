"""Notices a zero-sum game, whose evaluations say nothing unless they have an opponent."""

import numpy as np

from actors.collect_stats import CollectStats
from apex.config.schema import Config
from replay_service.data.roster import Roster

_GAMES = 20  # The warning comes after this many games that had a winner.


class CancellingReturns:
    def __init__(self, config: Config, roster: Roster) -> None:
        is_unopposed = bool(config.eval.episodes) and config.eval.opponent is None
        self._is_watching = is_unopposed and len(roster.names) > 1
        self._cancelled = 0

    def trained_on(self, stats: CollectStats) -> None:
        if self._is_watching and stats.n_episodes:
            returns = np.stack(list(stats.agent_returns.values()), axis=1)
            returns = returns[~np.isnan(returns).any(axis=1)]  # NaN marks a seat that a past version took.
            size = np.abs(returns).sum(axis=1)
            self._is_watching = bool((np.abs(returns.sum(axis=1)) <= 1e-6 * size).all())
            self._cancelled += int(np.count_nonzero(size))

    def take_problems(self) -> list[str]:
        if not (self._is_watching and self._cancelled >= _GAMES):
            return []
        self._is_watching = False
        return [
            "the agents' returns cancel out, so evaluations read 0 however well they play; "
            "set eval.opponent=random for a score that rises"
        ]
