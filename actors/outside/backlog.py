"""The rows of a worker's simulators, from their arrival until the worker collects them."""

from collections import deque

import numpy as np

from actors.outside.answerer import MOST_CONNECTIONS
from replay_service.data.spec import Columns, select


class Backlog:
    """A lane's newest row is held back until the next message, which may correct its action.

    While the backlog is full, episodes go on unrecorded. What follows is then stored as an episode of its
    own, so that no sample spans the gap.

    Attributes:
        steps: those that wait. Each row but an episode's first ends one.
        is_full: from when they reach the `limit` until half of them have been taken.
    """

    def __init__(self, limit: float) -> None:
        self.steps = 0
        self.is_full = False
        self._limit = limit
        self._entries: deque[Columns] = deque()
        self._newest: Columns = {}  # By lane.
        self._is_held = np.zeros(MOST_CONNECTIONS, bool)
        self._first_step = np.zeros(MOST_CONNECTIONS, np.int32)  # Of the episode, from which it is recorded.

    def correct(self, lane: int, changes: dict[str, np.ndarray | int]) -> None:
        for name, value in changes.items() if self._is_held[lane] else ():
            self._newest[name][lane] = value

    def add(self, rows: Columns) -> int:
        """Take a row from each of some lanes. Return the number of steps that will not be stored."""
        lanes = rows["lane"]
        goes_on = self._is_held[lanes]
        self._release(lanes[goes_on])
        self._first_step[lanes[~goes_on]] = rows["step"][~goes_on]
        for name, values in (rows | {"step": rows["step"] - self._first_step[lanes]}).items():
            if name not in self._newest:
                self._newest[name] = np.zeros((MOST_CONNECTIONS, *values.shape[1:]), values.dtype)
            self._newest[name][lanes] = values
        self._newest["reward"][lanes[~goes_on]] = 0
        self._is_held[lanes] = True
        self.is_full |= self.steps >= self._limit
        self.cut_off(lanes if self.is_full else lanes[rows["terminated"] | rows["truncated"]])
        return int(np.count_nonzero(rows["step"][~goes_on]))

    def cut_off(self, lanes: np.ndarray) -> None:
        """End these lanes' episodes at their newest rows. One that has not terminated bootstraps."""
        if len(lanes := lanes[self._is_held[lanes]]):
            self._is_held[lanes] = False
            self._newest["truncated"][lanes] = ~self._newest["terminated"][lanes]
            self._release(lanes[self._newest["step"][lanes] > 0])

    def discard(self) -> int:
        """Give up all that waits or is held, and return its number of steps."""
        self.cut_off(np.flatnonzero(self._is_held))
        return self.take(self.steps)[1]

    def take(self, most: int) -> tuple[list[Columns], int]:
        """The oldest rows, with at most so many steps, and the number of those."""
        taken = []
        steps = 0
        while self._entries and steps < most:
            rows = self._entries.popleft()
            counts = np.cumsum(rows["step"] > 0)
            if not (fits := counts <= most - steps).all():
                self._entries.appendleft(select(rows, ~fits))
                rows = select(rows, fits)
            taken.append(rows)
            steps += min(int(counts[-1]), most - steps)
        self.steps -= steps
        self.is_full &= self.steps > self._limit / 2
        return taken, steps

    def _release(self, lanes: np.ndarray) -> None:
        if len(lanes):
            self._entries.append(rows := select(self._newest, lanes))
            self.steps += int(np.count_nonzero(rows["step"]))
