"""Deals the algorithm's ways of exploring to the workers, and tells it how each has done."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from actors.collect_stats import CollectStats
from apex.config.schema import Config
from apex.metrics.counters import Counters
from apex.runtime.calls import Process
from learner.exploration import Assignment, Stage
from replay_service.data.roster import Roster

_MIXED = -1  # In place of the way of an episode that has had two.


class Exploring:
    def __init__(self, config: Config, roster: Roster, counters: Counters) -> None:
        self._exploration = config.algo.explorer()
        self._envs = config.actors.envs
        self._counters = counters
        # Among rivals, a return depends on the other players, and says nothing of progress.
        self._is_judged = len(roster.names) == 1 or config.agents.cooperative
        # By worker, the way of the episode that is under way in each environment.
        self._under_way = WeakKeyDictionary[Process, np.ndarray]()

    @property
    def needs_members(self) -> bool:
        return self._exploration.needs_members

    def assign(self, rank: int, workers: int, warming_up: bool) -> Assignment:
        """All the run's environments are dealt to the workers in turn, so that each has all kinds."""
        stage = Stage(self._counters.env_steps, warming_up, self._counters.has_only_zero_returns)
        for name, value in self._exploration.metrics(stage).items():
            self._counters.set(name, value)
        everyone = self._exploration.assign(workers * self._envs, stage)
        return Assignment(*(values[rank::workers] for values in everyone))

    def played(self, worker: Process, ways: np.ndarray, stats: CollectStats) -> None:
        """Take in the result of a request under `ways`. An episode that began under another is left out."""
        if not self._is_judged:
            return
        under_way = np.where(self._under_way.get(worker, ways) == ways, ways, _MIXED)
        of_episodes = ways[stats.envs]
        envs, firsts = np.unique(stats.envs, return_index=True)
        of_episodes[firsts] = under_way[envs]
        under_way[envs] = ways[envs]
        self._under_way[worker] = under_way
        self._exploration.played(of_episodes, stats.returns, self._counters.env_steps)

    def state(self) -> dict[str, Any]:
        return self._exploration.state()

    def restore(self, saved: dict[str, Any]) -> None:
        self._exploration.restore(saved)
