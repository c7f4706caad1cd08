"""How a run's environments explore. An algorithm supplies one `Exploration`, and the driver only asks it."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from apex_plumbing.schedule import Schedule

# Gives each environment's chance of a random action from the number of environments, whether the run is
# warming up, and the highest rate. That is None for an algorithm that has no `epsilon`.
Ladder = Callable[[int, bool, float | None], np.ndarray]


class Way(IntEnum):
    """A way of exploring. See docs/exploration.md."""

    NARROW = 0  # The agent's own actions, with a few random ones or a little noise.
    WIDE = 1  # Mostly random actions.
    DEEP = 2  # Those of a member, which is drawn to what it has not seen.


class Stage(NamedTuple):
    """How far a run has come.

    Attributes:
        warming_up: whether replay is still being filled for a network that has had no training.
        has_no_reward: whether episodes have finished, and none of them has paid or cost anything.
    """

    env_steps: int
    warming_up: bool
    has_no_reward: bool


class Assignment(NamedTuple):
    """For each environment, its `Way` and its chance of a random action."""

    ways: np.ndarray
    epsilons: np.ndarray


class Exploration:
    """Gives each environment a rate of its own from a ladder, as Ape-X does.

    Args:
        epsilon: the highest rate, which may follow a schedule.
        search_epsilon: takes its place until the run has met a reward.
    """

    def __init__(
        self, ladder: Ladder, epsilon: float | Schedule | None = None, search_epsilon: float | None = None
    ) -> None:
        self._ladder = ladder
        self._epsilon = epsilon
        self._search_epsilon = search_epsilon
        self._last: tuple[tuple[Any, ...], Assignment] | None = None

    @property
    def needs_members(self) -> bool:
        """Whether the learner should train the members, and send them to the workers."""
        return False

    def assign(self, envs: int, stage: Stage) -> Assignment:
        """For all `envs` environments of the run. Thousands of workers ask, so the last answer is kept."""
        asked = (envs, stage.warming_up, self._highest_rate(stage))
        if self._last is None or self._last[0] != asked:
            self._last = asked, self._assignment(*asked)
        return self._last[1]

    def played(self, ways: np.ndarray, returns: np.ndarray, env_steps: int) -> None:
        """Take in episodes that were each played in one way from start to end."""

    def metrics(self, stage: Stage) -> dict[str, float]:
        if isinstance(self._epsilon, Schedule):
            return {"actors_epsilon": self._epsilon.at(stage.env_steps)}
        return {}

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, saved: dict[str, Any]) -> None:
        """A resume may have changed `algo.exploration`, so `saved` may be another kind's."""

    def _assignment(self, envs: int, warming_up: bool, epsilon: float | None) -> Assignment:
        return Assignment(np.full(envs, Way.NARROW), self._ladder(envs, warming_up, epsilon))

    def _highest_rate(self, stage: Stage) -> float | None:
        is_searching = stage.has_no_reward and self._search_epsilon is not None
        return self._search_epsilon if is_searching else self._epsilon_at(stage)

    def _epsilon_at(self, stage: Stage) -> float | None:
        return self._epsilon.at(stage.env_steps) if isinstance(self._epsilon, Schedule) else self._epsilon
