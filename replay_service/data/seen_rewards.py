"""What a store has seen of the rewards. The learner cannot count them, since it draws a step many times."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

FEW = 4  # A reward is taken for real once so many have been as large.


class SeenRewards(NamedTuple):
    """Over all the steps that have been added, each counted once.

    Attributes:
        lowest, highest: the `FEW` most extreme rewards on each side, the most extreme first.
        first_end: the length of the shortest episode that terminated.
        longest: the most steps that any episode has had, finished or not.
        best_ending: the highest reward of a step that terminated its episode.
    """

    lowest: tuple[float, ...] = ()
    highest: tuple[float, ...] = ()
    first_end: float = math.inf
    longest: int = 0
    best_ending: float = -math.inf

    @classmethod
    def of_steps(cls, reward: np.ndarray, terminated: np.ndarray, length: np.ndarray) -> "SeenRewards":
        """`length` is that of each step's episode, up to and with the step."""
        ordered = np.sort(reward)
        return cls(
            lowest=tuple(ordered[:FEW].tolist()),
            highest=tuple(ordered[::-1][:FEW].tolist()),
            first_end=int(length[terminated].min()) if terminated.any() else math.inf,
            longest=int(length.max(initial=0)),
            best_ending=float(reward[terminated].max(initial=-math.inf)),
        )

    @classmethod
    def together(cls, parts: Iterable["SeenRewards"]) -> "SeenRewards":
        lowest, highest, first_ends, longest, endings = zip(cls(), *parts, strict=True)
        return cls(
            lowest=tuple(sorted(reward for part in lowest for reward in part)[:FEW]),
            highest=tuple(sorted((reward for part in highest for reward in part), reverse=True)[:FEW]),
            first_end=min(first_ends),
            longest=max(longest),
            best_ending=max(endings),
        )

    @property
    def usual_range(self) -> tuple[float, float] | None:
        """The range of the rewards whose like has come a few times. None after too few steps.

        A gain that ends an episode early is taken for a goal, and is believed at once. If it were capped, it
        might not be worth the way there, and so never come again.
        """
        if len(self.lowest) < FEW or self.lowest[-1] > self.highest[-1]:
            return None
        return self.lowest[-1], max(self.highest[-1], self.best_ending if self.ends_early else -math.inf)

    @property
    def ends_early(self) -> bool:
        """Whether an episode has terminated sooner than another has ended."""
        return self.first_end < self.longest


def over_shards(of_shards: Iterable[Mapping[str, SeenRewards]]) -> dict[str, SeenRewards]:
    """By column, what several shards have seen together."""
    together: dict[str, SeenRewards] = {}
    for by_column in of_shards:
        for name, seen in by_column.items():
            together[name] = SeenRewards.together([together[name], seen]) if name in together else seen
    return together
