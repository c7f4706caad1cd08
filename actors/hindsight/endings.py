"""Learns from live episodes whether reaching a goal ends one, where no `compute_terminated` says so."""

from collections import deque
from collections.abc import Mapping

import numpy as np

from actors.hindsight.relabel import INFO, Outcomes
from replay_service.data.spec import Columns, select

_REMEMBERED = 100  # The latest episodes that ended at their goal.
_ROUNDING = 1e-4  # As a share of the largest reward.


class Endings:
    """Judges a step by its shortfall: how much less it earns than if its goal were just what it achieved.

    With a sparse reward, that is 0 on arrival and the same everywhere else. With a dense one, it grows with
    the distance. So an episode has ended by arriving if its last shortfall is below that of every step
    which ended nothing. Any other end is a crash, which has nothing to do with the goal.

    Args:
        goal_columns: maps each column of the desired goal to the same column of the achieved one.
    """

    def __init__(self, goal_columns: Mapping[str, str]) -> None:
        self._goal_columns = goal_columns
        self._least_going_on = np.inf
        self._arrivals = deque[float](maxlen=_REMEMBERED)  # The shortfalls of steps that ended at the goal.
        self._rounding = 0.0

    def watch(self, rows: Columns, outcomes: Outcomes) -> None:
        """Take in consecutive rows of a live episode."""
        if self._least_going_on <= self._rounding:  # An episode went on at its goal, so goals end none.
            return
        steps = select(rows, slice(1, None))
        infos = steps[INFO].tolist()
        most = self._reward_at_goal(steps, infos, outcomes)
        shortfalls = most - steps["reward"]
        self._rounding = max(self._rounding, _ROUNDING * abs(np.append(most, steps["reward"])).max())
        self._least_going_on = shortfalls[~steps["terminated"]].min(initial=self._least_going_on)
        if steps["terminated"][-1]:
            _, is_declared = outcomes(select(steps, slice(-1, None)), infos[-1:])
            if not is_declared[0]:
                self._arrivals.append(shortfalls[-1])
        limit = self._least_going_on - self._rounding
        self._arrivals = deque((found for found in self._arrivals if found < limit), _REMEMBERED)

    def added_to(self, outcomes: Outcomes) -> Outcomes:
        """The same outcomes, with an end wherever a step comes as near to its goal as a live arrival did."""
        if not self._arrivals:
            return outcomes
        limit = max(self._arrivals) + self._rounding / 2

        def with_endings(rows: Columns, infos: list[object]) -> tuple[np.ndarray, np.ndarray]:
            reward, terminated = outcomes(rows, infos)
            return reward, terminated | (self._reward_at_goal(rows, infos, outcomes) - reward <= limit)

        return with_endings

    def _reward_at_goal(self, rows: Columns, infos: list[object], outcomes: Outcomes) -> np.ndarray:
        pairs = self._goal_columns.items()
        reached = {desired: rows[achieved].astype(rows[desired].dtype) for desired, achieved in pairs}
        return outcomes(rows | reached, infos)[0]
