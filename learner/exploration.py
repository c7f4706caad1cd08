"""How a run's environments explore. An algorithm supplies one `Exploration`, and the driver only asks it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from apex_plumbing.schedule import Schedule


class Stage(NamedTuple):
    """How far a run has come.

    Attributes:
        warming_up: whether replay is still being filled for a network that has had no training.
        has_no_reward: whether episodes have finished, and none of them has paid or cost anything.
    """

    env_steps: int
    warming_up: bool
    has_no_reward: bool


class Exploration:
    """Gives each environment its chance of a random action.

    Args:
        ladder: gives those chances from the number of environments, whether the run is warming up, and the
            highest rate. That is None for an algorithm that has no `epsilon`.
        epsilon: the highest rate, which may follow a schedule.
        search_epsilon: takes its place until the run has met a reward.
    """

    def __init__(
        self,
        ladder: Callable[[int, bool, float | None], np.ndarray],
        epsilon: float | Schedule | None = None,
        search_epsilon: float | None = None,
    ) -> None:
        self._ladder = ladder
        self._epsilon = epsilon
        self._search_epsilon = search_epsilon
        self._last: tuple[tuple[int, bool, float | None], np.ndarray] | None = None

    def epsilons(self, envs: int, stage: Stage) -> np.ndarray:
        """For all `envs` environments of the run. Thousands of workers ask, so the last answer is kept."""
        is_searching = stage.has_no_reward and self._search_epsilon is not None
        asked = (envs, stage.warming_up, self._search_epsilon if is_searching else self._epsilon_at(stage))
        if self._last is None or self._last[0] != asked:
            self._last = asked, self._ladder(*asked)
        return self._last[1]

    def metrics(self, stage: Stage) -> dict[str, float]:
        if isinstance(self._epsilon, Schedule):
            return {"actors_epsilon": self._epsilon.at(stage.env_steps)}
        return {}

    def _epsilon_at(self, stage: Stage) -> float | None:
        return self._epsilon.at(stage.env_steps) if isinstance(self._epsilon, Schedule) else self._epsilon
