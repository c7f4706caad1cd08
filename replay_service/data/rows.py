"""The columns that every row has, and rows packed with the anchors that read them.

A row is one observation arriving at one agent, with the reward and flags that came with it, and
then the action chosen. L steps make L + 1 rows.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from replay_service.data.costs import COST
from replay_service.data.origin import Origin
from replay_service.data.spec import Columns, take
from replay_service.data.views import Views

LABELS = {
    "terminated": np.bool_,
    "truncated": np.bool_,
    "step": np.int32,  # Actions that the agent has taken since it joined the episode.
    "tick": np.int32,  # Steps that its environment has taken in this episode.
    "episode": np.int64,  # The environment's episode; unique over all collectors.
    "env": np.int32,
    "lane": np.int32,  # The stream that the row is in. A stream carries one agent's episode at a time.
    "agent": np.int16,  # Its place in `Layout.agents`; one past them if it is not among them.
    "counted_as": np.uint8,
    "version": np.int32,  # The number of updates behind the weights that chose the action.
}
# The bits of `counted_as`. A step or an episode that agents share is counted with one of their rows.
# The next two bits hold the row's `Origin`.
POLICY_STEP = 1
POLICY_EPISODE = 2
BUFFER_STEP = 4
BUFFER_EPISODE = 8
COUNTED_AS_ALL = 15


class Piece(NamedTuple):
    """One policy's rows, packed end to end, and `Layout.slots` anchors for each item.

    An anchor has `anchor` (an index into `rows`), `after` (the agent's later rows in the episode), `steps`
    (the steps up to the next anchor; zero in an empty slot) and, for a recurrent policy, `state`.
    """

    rows: Columns
    anchors: Columns

    @property
    def steps(self) -> int:
        return int(self.anchors["steps"].sum())

    def steps_from(self, origin: Origin) -> int:
        filled = self.anchors["steps"] > 0
        counted_as = self.rows["counted_as"][self.anchors["anchor"][filled]]
        return int(self.anchors["steps"][filled][origin.is_in(counted_as)].sum())


def blank_rows(views: Views, count: int) -> Columns:
    found = {name: views.zeros(count, name, 1)[:, 0] for name in views.sources}
    found |= {COST + key: np.zeros(count, np.float32) for key in views.spec.costs}
    return found | {name: np.zeros(count, dtype) for name, dtype in LABELS.items()}


def packed(rows: Mapping[str, np.ndarray], anchors: Columns, behind: int) -> Piece:
    """Copy out only those `rows`, which may be rings, that the anchors' windows read."""
    filled = anchors["steps"] > 0
    size = max(len(rows["step"]), 1)
    at = anchors["anchor"][filled]
    first = at - np.minimum(rows["step"][at % size], behind)
    last = at + anchors["after"][filled]
    low, high = (first.min(), last.max() + 1) if len(at) else (0, 0)
    needed = covered(first - low, last - low, high - low)
    anchor = np.zeros(len(filled), np.int64)
    anchor[filled] = (np.cumsum(needed) - 1)[at - low]
    places = (np.flatnonzero(needed) + low) % size
    return Piece({name: take(column, places) for name, column in rows.items()}, anchors | {"anchor": anchor})


def step_rows(anchors: Columns) -> np.ndarray:
    """The row on which each of the anchors' steps starts. Its reward comes with the next row."""
    steps = anchors["steps"]
    return np.repeat(anchors["anchor"] - (np.cumsum(steps) - steps), steps) + np.arange(steps.sum())


def covered(first: np.ndarray, last: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` rows lie in any of the ranges first[i] to last[i], inclusive."""
    depth = np.bincount(first, minlength=count + 1) - np.bincount(last + 1, minlength=count + 1)
    return np.cumsum(depth)[:-1] > 0
