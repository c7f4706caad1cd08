"""What workers, shards and the learner say to each other."""

from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from replay_service.spec import Columns


@dataclass(frozen=True)
class Chunk:
    """Worker to shard: pieces of episodes packed end to end, and the items anchored in them.

    `items` holds `anchor` (an index into `rows`, ascending), `after` (rows that follow it in its
    episode), `steps` (those that count as this item's alone) and, for a recurrent policy, `state`.
    """

    rows: Columns
    items: Columns
    priorities: np.ndarray | None = None

    @property
    def steps(self) -> int:
        return int(self.items["steps"].sum())


@dataclass(frozen=True)
class Feedback:
    """Learner to shard: new priorities, for the shard incarnation that issued the keys."""

    keys: np.ndarray
    priorities: np.ndarray
    incarnation: int


@dataclass(frozen=True)
class Sample:
    """Shard to learner: the windows of each draw, one draw after the other.

    `masses` is None under uniform replay. `totals` holds the table's mass under each draw's rule.
    """

    batch: Columns
    keys: np.ndarray
    masses: np.ndarray | None
    counts: tuple[int, ...]
    totals: tuple[float, ...]
    items: int
    incarnation: int = 0


@dataclass(frozen=True)
class Weights:
    """Learner to workers: a copy of the acting parameters after `version` updates."""

    version: int
    arrays: Columns


@dataclass(frozen=True)
class Stats:
    """Any core to the loop: counters since the core started, and gauges as they are now."""

    counters: dict[str, float]
    gauges: dict[str, float] = field(default_factory=dict)


class Handle(Protocol):
    """A core that may live in another process."""

    def call(self, method: str, *args: Any) -> Future[Any]: ...


def reply_of(call: Future[Any], who: str, deadline: float) -> Any:
    """Wait for a call's result, for `deadline` seconds at most."""
    try:
        return call.result(deadline)
    except TimeoutError:
        raise TimeoutError(f"{who} gave no answer in {deadline:g} s (faults.deadline_seconds)") from None
