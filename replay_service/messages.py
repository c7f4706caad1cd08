"""What workers, shards and the learner say to each other."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from replay_service.data.frames import stacked
from replay_service.data.rows import Piece
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.spec import Columns


class ChunkId(NamedTuple):
    """Lets a shard recognise a chunk that is sent again. Each sender numbers its chunks in rising order."""

    sender: int
    number: int


@dataclass(frozen=True)
class Chunk:
    """Worker to shard: some `items`, with the rows that they read, by policy."""

    pieces: dict[str, Piece]
    items: int
    priorities: np.ndarray | None = None
    chunk_id: ChunkId | None = None

    @property
    def steps(self) -> int:
        return sum(piece.steps for piece in self.pieces.values())


@dataclass(frozen=True)
class Feedback:
    """Learner to shard: new priorities. `serial` is the number of the shard that issued the keys."""

    keys: np.ndarray
    priorities: np.ndarray
    serial: int


@dataclass(frozen=True)
class Sample:
    """Shard to learner: each policy's windows, [keys * slots, ...], one kind of draw after the other.

    `masses` is None under uniform replay. `totals` holds the table's mass under each draw's rule.
    `frames` holds, by policy and image, the frames that its inputs give by number (`data/frames.py`).
    `rewards` is by policy, and then by the column of the reward or of a cost. It is about all that
    the table has been given.
    `one_step` has as many items for deep exploration, with returns of one step, if those were asked for.
    """

    batches: dict[str, Columns]
    keys: np.ndarray
    masses: np.ndarray | None
    counts: tuple[int, ...]
    totals: tuple[float, ...]
    serial: int = 0
    frames: dict[str, Columns] = field(default_factory=dict)
    rewards: dict[str, dict[str, SeenRewards]] = field(default_factory=dict)
    one_step: "Sample | None" = None

    def stacked(self, policy: str) -> Columns:
        """A policy's windows, with pixels in place of frame numbers. Its frames must not be compressed."""
        return stacked(self.batches[policy], self.frames[policy])


@dataclass(frozen=True)
class Weights:
    """Learner to workers: a copy of one policy's acting parameters after `version` updates.

    `members` are those of deep exploration, while the run follows them. They are no part of the agent.
    """

    version: int
    arrays: Columns
    members: Columns = field(default_factory=dict)
