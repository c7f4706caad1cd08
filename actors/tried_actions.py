"""Keeps deep exploration from going round in circles. See docs/exploration.md#deep-exploration."""

import numpy as np

from replay_service.data.spec import ACTION_MASK, Columns, Spec

_MOST_OBSERVATIONS = 10_000  # That are remembered of one episode.


class TriedActions:
    """Where an episode comes back to an observation, an action that it has not tried there comes first.

    A member would repeat itself until the learner caught up, which may be an episode later.
    """

    def __init__(self, spec: Spec) -> None:
        self._names = list(spec.observed)
        self._actions = spec.factors[0]
        self._episodes: dict[int, tuple[int, dict[int, list[int]]]] = {}  # By lane, with the episode's id.
        self._asked: list[list[int]] = []

    @staticmethod
    def suits(spec: Spec) -> bool:
        """An action of many parts has too many combinations to try them in turn."""
        return spec.action.kind == "discrete" and len(spec.factors) == 1

    def untried(self, rows: Columns, inputs: Columns) -> np.ndarray:
        """[rows, actions]: the legal ones that are due. Once all have been tried, all are due again."""
        count = len(rows["lane"])
        due = inputs[ACTION_MASK] > 0 if ACTION_MASK in inputs else np.ones((count, self._actions), bool)
        self._asked = [self._tried_at(rows, row) for row in range(count)]
        for row, tried in enumerate(self._asked):
            if tried and np.count_nonzero(due[row]) > np.count_nonzero(due[row, tried]):
                due[row, tried] = False
            else:
                tried.clear()
        return due

    def took(self, actions: np.ndarray) -> None:
        """Those of the rows that were last asked about."""
        for tried, action in zip(self._asked, actions.tolist(), strict=True):
            tried.append(action)

    def _tried_at(self, rows: Columns, row: int) -> list[int]:
        lane, episode = int(rows["lane"][row]), int(rows["episode"][row])
        known, seen = self._episodes.get(lane, (None, {}))
        if known != episode or len(seen) >= _MOST_OBSERVATIONS:
            self._episodes[lane] = episode, (seen := {})
        return seen.setdefault(hash(tuple(rows[name][row].tobytes() for name in self._names)), [])
