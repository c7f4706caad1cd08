"""Measures the costs in `constraints` on the greedy training episodes, and tells the learner how they stand.

Evaluations have no part in it, so they stay a test of the agent, and may be of another environment.
"""

import math

import numpy as np

from actors.collect_stats import CollectStats
from actors.settings import EvalEnvSettings
from apex.config.schema import Config
from apex.metrics.definitions import COST_MEAN, LIMIT, series_name
from apex.outcome import RunError
from replay_service.data.costs import GREEDY_EVERY, Overrun, is_greedy

_LEAST_EPISODES = 8  # A key that so many episodes lacked, in so many steps, is taken to be missing.
_LEAST_STEPS = 2000
_PATIENCE = 50_000  # Steps, after which it is said that no greedy episode has ended.
_LEAST_PACE = 0.2  # The multipliers slow down to this share of their pace, so that they come to rest.
# For a limit of zero, this share of the highest mean so far. Otherwise its multiplier could never fall.
_AIM_FOR_ZERO = 0.002


class Limits:
    """The mean of each cost forgets as fast as the policy can answer to a multiplier.

    That takes the learner some updates, and shows only once every environment has played an episode.
    """

    def __init__(self, config: Config) -> None:
        self._keys = config.cost_keys
        self._limits = np.array([config.constraints[key] for key in self._keys])
        self._budget = config.budget or math.inf
        self._learning_steps = config.flow.response_steps
        self._round_steps = 0.0
        self._sums = np.zeros(len(self._keys))
        self._weight = 0.0
        self._highest = np.zeros(len(self._keys))
        self._told_at: int | None = None
        self._unseen = set(self._keys)
        self._unseen_in_eval_env = set(self._keys if config.eval.env != EvalEnvSettings() else ())
        self._episodes = 0
        self._collected = 0

    def resumed(self) -> None:
        """An agent that has learnt may no longer meet a key that comes only with a cost."""
        self._unseen.clear()
        self._unseen_in_eval_env.clear()

    def trained_on(self, stats: CollectStats, envs: float) -> None:
        """Take in a worker's episodes. The whole run has `envs` environments."""
        self._collected += stats.n_steps
        if not stats.costs:
            return
        self._episodes += stats.n_episodes
        self._unseen -= stats.costs_seen
        if self._episodes >= _LEAST_EPISODES and self._collected >= _LEAST_STEPS:
            self.refuse_missing_keys()
        costs = np.nan_to_num(np.stack([stats.costs[key] for key in self._keys], axis=1))
        length = self._round_steps / envs or stats.length_mean
        for episode in np.flatnonzero(is_greedy(stats.episodes)):
            # Every episode counts alike, whatever its own length, as it does in the limit.
            kept = math.exp(-2 * GREEDY_EVERY * length / max(self._learning_steps, envs * length))
            self._sums = kept * self._sums + costs[episode]
            self._weight = kept * self._weight + 1
            length += (stats.lengths[episode] - length) / self._weight
            self._highest = np.maximum(self._highest, np.abs(self._sums / self._weight))
        self._round_steps = envs * length

    def evaluated(self, stats: CollectStats) -> None:
        """Without its cost, any agent would pass for being within a limit."""
        self._episodes += stats.n_episodes
        self._unseen -= stats.costs_seen
        self._unseen_in_eval_env -= stats.costs_seen
        if self._unseen_in_eval_env:
            raise _missing(self._unseen_in_eval_env, f"{stats.n_episodes:,} episodes in eval.env")

    def problem(self, is_over: bool) -> str | None:
        is_overdue = self._collected > _PATIENCE or (is_over and self._collected)
        if self._keys and not self._weight and is_overdue:
            return "constraints: no greedy training episode has ended, so nothing steers the multipliers"
        return None

    def refuse_missing_keys(self) -> None:
        if self._unseen and self._episodes:
            raise _missing(self._unseen, f"{self._episodes:,} episodes")

    def overrun(self, env_steps: int) -> Overrun | None:
        """The news since the last call. There is none before the first greedy episode has ended."""
        if not self._weight:
            return None
        steps = 0 if self._told_at is None else env_steps - self._told_at
        self._told_at = env_steps
        pace = max(1 - env_steps / self._budget, _LEAST_PACE)
        elapsed = min(steps / max(self._learning_steps, self._round_steps), 1) * pace
        aims = np.where(self._limits == 0, _AIM_FOR_ZERO * self._highest, self._limits)
        above = self._sums / self._weight - aims
        excess = np.divide(above, np.abs(aims), out=np.full(len(aims), -1.0), where=aims != 0)
        return Overrun(tuple(excess.tolist()), elapsed)

    def gauges(self) -> dict[str, float]:
        found = {}
        for key, limit, total in zip(self._keys, self._limits.tolist(), self._sums.tolist(), strict=True):
            found[series_name(LIMIT, key)] = limit
            if self._weight:
                found[series_name(COST_MEAN, key)] = total / self._weight
        return found


def _missing(keys: set[str], episodes: str) -> RunError:
    return RunError(
        f"constraints: no step of {episodes} had {min(keys)!r} in its info. "
        "Check the key's name. If the cost is rare, give 0 at the other steps"
    )
