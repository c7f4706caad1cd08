"""Averages the values in episodes' last `info`, and warns of keys that are missing or hold no number."""

from collections import defaultdict, deque
from collections.abc import Sequence

import numpy as np

from actors.collect_stats import CollectStats

_EPISODES = 100  # A mean covers this many. A key that none of this many had is taken to be missing.


class InfoValues:
    """`named` has the keys that the user asked for. The `metric` among them picks the best agent."""

    def __init__(self, named: Sequence[str], metric: str | None) -> None:
        self._unseen = dict.fromkeys(named)
        self._metric = metric
        self._latest: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=_EPISODES))
        self._episodes = {"training": 0, "evaluation": 0}
        self._problems: dict[str, str] = {}  # By key.
        self._said: set[str] = set()

    def means(self) -> dict[str, float]:
        """Return each key's mean over the latest training episodes that had it."""
        return {key: float(np.mean(values)) for key, values in self._latest.items() if values}

    def trained_on(self, stats: CollectStats) -> None:
        self._note("training", stats)
        for key, values in stats.info.items():
            self._latest[key] += values[~np.isnan(values)][-_EPISODES:].tolist()

    def evaluated(self, stats: CollectStats) -> None:
        self._note("evaluation", stats)
        if self._metric is not None and self._metric not in stats.info_means:
            self._problems.setdefault(
                self._metric,
                f"eval.metric: no episode of an evaluation ended with {self._metric!r} in its info; "
                "until one does, the return picks the best agent",
            )
        for key in stats.info.keys() & {self._metric, "is_success", "success"}:
            if lacking := int(np.isnan(stats.info[key]).sum()):
                self._problems.setdefault(
                    key,
                    f"{lacking} of an evaluation's {stats.n_episodes} episodes ended without {key!r} in "
                    "their info, and are left out of its mean; set it at every step",
                )

    def take_problems(self, is_over: bool, evaluates: bool) -> list[str]:
        """Return the new warnings. No key counts as missing before an evaluation, which alone may set it."""
        is_evaluated = self._episodes["evaluation"] > 0 or not evaluates
        if is_over or (self._episodes["training"] >= _EPISODES and is_evaluated):
            episodes = sum(self._episodes.values())
            for key in self._unseen:
                self._problems.setdefault(
                    key, f"metrics.info: none of {episodes:,} episodes ended with {key!r} in its info"
                )
        new = [problem for key, problem in self._problems.items() if key not in self._said]
        self._said |= self._problems.keys()
        return new

    def _note(self, kind: str, stats: CollectStats) -> None:
        self._episodes[kind] += stats.n_episodes
        for key, value in stats.not_numbers.items():
            self._problems.setdefault(key, f"info[{key!r}] was {value}, which is no number, and is left out")
        for key in stats.info:
            self._unseen.pop(key, None)
