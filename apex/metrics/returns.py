"""Keeps the few samples of a run's returns that its findings rest on."""

from collections import deque
from collections.abc import Hashable

import numpy as np

from actors.collect_stats import CollectStats
from actors.worker import CollectRequest
from apex.config.schema import Config
from apex.metrics.comparing import mean
from apex.metrics.saved_findings import Returns
from replay_service.data.roster import Roster

_KEPT = 500  # Episodes in one sample.
_EVALUATIONS = 5
_NEARLY_RANDOM = 0.85  # A chance of a random action.
_GAMES = 100  # The agents' returns are compared over this many games, and no fewer than a fifth of them.
_TOGETHER = 0.5  # A correlation.


class ReturnSampler:
    """Sorts the episodes that a run plays anyway into `returns`."""

    def __init__(self, config: Config, roster: Roster) -> None:
        self._is_from_scratch = config.init.run is None
        self._has_rivals = len(roster.names) > 1
        self._untrained: dict[Hashable, np.ndarray] = {}  # By worker: which episodes began before any update.
        self._games: deque[np.ndarray] = deque(maxlen=_GAMES)
        self._returns = Returns(is_one_side=not self._has_rivals)

    def state(self) -> Returns:
        if len(self._games) >= _GAMES // 5:
            self._returns.is_one_side = _move_together(np.array(self._games))
        return self._returns.model_copy()  # Its lists are replaced, and never changed in place.

    def restore(self, saved: Returns) -> None:
        self._returns = saved.model_copy()

    def trained_on(
        self, worker: Hashable, request: CollectRequest, stats: CollectStats, updates: int
    ) -> None:
        """`updates` is the count when the request was made."""
        kept = self._returns
        kept.has_changed |= bool(request.env_calls)
        is_untrained = self._is_from_scratch and not updates
        if is_untrained:
            self._untrained[worker] = np.ones(len(request.epsilons), bool)
        if not stats.n_episodes:
            return
        is_first = np.full(stats.n_episodes, is_untrained)
        if not is_untrained and (untrained := self._untrained.get(worker)) is not None:
            # Counting only those that also ended before the first update would favour short episodes.
            envs, earliest = np.unique(stats.envs, return_index=True)
            is_first[earliest] = untrained[envs]
            untrained[envs] = False
            if not untrained.any():
                del self._untrained[worker]
        is_random = request.epsilons[stats.envs] >= _NEARLY_RANDOM
        later = stats.returns[~(is_first | is_random)]
        kept.first = _extended(kept.first, stats.returns[is_first])
        kept.random = _extended(kept.random, stats.returns[is_random])
        kept.later = _extended(kept.later, later)
        kept.later_count += len(later)
        self._note_agents(np.column_stack([*stats.agent_returns.values()]), stats.returns)

    def evaluated(self, stats: CollectStats) -> None:
        kept = self._returns
        if returns := stats.returns[:_KEPT].tolist():
            kept.evaluations = [*kept.evaluations, returns][-_EVALUATIONS:]
            kept.first_evaluation = kept.first_evaluation or returns
            kept.top_evaluation = max(returns, kept.top_evaluation or returns, key=mean)

    def scored_random(self, returns: list[float]) -> None:
        self._returns.random_baseline = returns[:_KEPT]

    def _note_agents(self, by_agent: np.ndarray, means: np.ndarray) -> None:
        """`by_agent` is [episodes, agents], with NaN for an agent that took no part."""
        is_absent = np.isnan(by_agent)
        seen = np.concatenate([by_agent[~is_absent], means, self._returns.extremes or ()])
        self._returns.extremes = float(seen.min()), float(seen.max())
        if self._has_rivals:
            self._games.extend(by_agent[~is_absent.any(axis=1)][-_GAMES:])


def _extended(sample: list[float], more: np.ndarray) -> list[float]:
    return [*sample, *more[-_KEPT:].tolist()][-_KEPT:] if len(more) else sample


def _move_together(games: np.ndarray) -> bool:
    """Whether each agent's return is well correlated with the sum of the others'."""
    own = games - games.mean(axis=0)
    others = own.sum(axis=1, keepdims=True) - own
    sizes = np.linalg.norm(own, axis=0) * np.linalg.norm(others, axis=0)
    return bool(((own * others).sum(axis=0) > _TOGETHER * sizes).all())
