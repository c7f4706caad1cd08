"""Keeps deep exploration from going round in circles. See docs/exploration.md#mazes."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from replay_service.data.spec import ACTION_MASK, Columns, Spec

_MOST_OBSERVATIONS = 10_000  # That are remembered of one episode.
_WANDERING_SHARE = 0.5
_WANDERING_STEPS = 16  # After it last came back to an observation.
_NEVER_AGAIN = 1000  # An action that has changed nothing counts as tried so many times.
_STRONGEST_LIKING = 0.8  # An action that is sure to change something comes before any that is sure not to.


@dataclass
class _Episode:
    """What one episode has tried.

    Attributes:
        likings: how much it likes each action, if it is one of those that wander.
        tries: how often it has taken each action, by the hash of the observation.
        last: the hash of its last observation, and the action that it took there.
        new_in_a_row: the observations since the last one that it had seen before, if there has been one.
    """

    id: int
    likings: np.ndarray | None
    tries: dict[int, Counter[int]] = field(default_factory=dict)
    last: tuple[int, int] | None = None
    new_in_a_row: float = math.inf

    @property
    def wanders(self) -> bool:
        return self.new_in_a_row < _WANDERING_STEPS and self.likings is not None

    def arrive(self, observation: int) -> Counter[int]:
        """Take note of an observation, and say how often each action has been tried there."""
        if len(self.tries) >= _MOST_OBSERVATIONS:
            self.tries.clear()
        self.new_in_a_row = 0 if observation in self.tries else self.new_in_a_row + 1
        tries = self.tries.setdefault(observation, Counter())
        if self.wanders and self.last and self.last[0] == observation:
            tries[self.last[1]] += _NEVER_AGAIN
        return tries


class TriedActions:
    """Where an episode comes back to an observation, the actions that it has tried least there come first.

    A member would repeat itself until the learner caught up, which may be an episode later.

    An episode that comes back is in a maze of some kind. If each episode has a new maze, what has never been
    seen is a poor guide through it. So half of them then *wander*: they leave their member, and among the
    least tried actions take those that are likely to change something, in an order of their own.
    """

    def __init__(self, spec: Spec, rng: np.random.Generator) -> None:
        self._names = list(spec.observed)
        self._actions = spec.factors[0]
        self._rng = rng
        self._episodes: dict[int, _Episode] = {}  # By lane.
        self._asked: list[tuple[_Episode, int]] = []

    def due(self, rows: Columns, inputs: Columns, chances_of_change: Callable[[], np.ndarray]) -> np.ndarray:
        """[rows, actions]: those among which each row's member may choose. A wanderer has only one."""
        self._asked = [self._episode_and_observation(rows, row) for row in range(len(rows["lane"]))]
        tries = np.zeros((len(self._asked), self._actions))
        for row, (episode, seen) in enumerate(self._asked):
            for action, count in episode.arrive(seen).items():
                tries[row, action] = count
        if ACTION_MASK in inputs:
            tries[inputs[ACTION_MASK] == 0] = np.inf
        due: np.ndarray = tries == tries.min(axis=1, keepdims=True)
        if wandering := [row for row, (episode, _) in enumerate(self._asked) if episode.wanders]:
            appeal = chances_of_change()[wandering] + [self._asked[row][0].likings for row in wandering]
            chosen = np.where(due[wandering], appeal, -np.inf).argmax(axis=1)
            due[wandering] = chosen[:, None] == np.arange(self._actions)
        return due

    def took(self, actions: np.ndarray) -> None:
        """Those of the rows that were last asked about."""
        for (episode, seen), action in zip(self._asked, actions.tolist(), strict=True):
            episode.tries[seen][action] += 1
            episode.last = seen, action

    def _episode_and_observation(self, rows: Columns, row: int) -> tuple[_Episode, int]:
        lane, number = int(rows["lane"][row]), int(rows["episode"][row])
        if lane not in self._episodes or self._episodes[lane].id != number:
            may_wander = self._rng.random() < _WANDERING_SHARE
            likings = self._rng.uniform(0, _STRONGEST_LIKING, self._actions) if may_wander else None
            self._episodes[lane] = _Episode(number, likings)
        return self._episodes[lane], hash(tuple(rows[name][row].tobytes() for name in self._names))
