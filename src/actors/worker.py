"""The acting core: collects what a permit allows, and pushes it to the shards."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from actors.collect_stats import CollectStats
from actors.collector import Collector
from actors.envs import EnvFactory
from actors.policy import TrainedPolicy
from actors.recorder import Recorder
from replay_service.messages import Chunk, Handle, Weights, reply_of
from replay_service.window import NOTE, Layout


def first_episode(index: int) -> int:
    """Episode ids are unique over collectors: each counts up from a start of its own."""
    return index << 40


@dataclass(frozen=True)
class Permit:
    """Leave to take `steps` steps, with a chance of a random action for each environment.

    Attributes:
        seconds: return early, with fewer steps, after this long.
        flush: afterwards send the steps that still wait for their lookahead.
    """

    steps: int
    epsilons: np.ndarray
    seconds: float = math.inf
    flush: bool = False


@dataclass(frozen=True)
class Receipt:
    """What became of a permit. `notes` are the means of the policy's scalar notes."""

    collected: CollectStats
    inserted: int
    notes: dict[str, float]


class Worker:
    """Chunks go to the shards in turn, and each is acknowledged, so none can pile up."""

    def __init__(
        self,
        index: int,
        envs: EnvFactory,
        count: int,
        policy: Callable[[], TrainedPolicy],
        layout: Layout,
        shards: Sequence[Handle],
        capacity: int,
        prioritized: bool,
        seed: int,
        deadline: float,
    ) -> None:
        self._policy, self._layout, self._prioritized = policy(), layout, prioritized
        self._shards, self._turn, self._deadline = shards, index, deadline
        self._envs = envs.vector(count)
        recorder = Recorder(layout, self._push, capacity)
        self._collector = Collector(
            self._envs, self._policy, recorder, first_episode=first_episode(index), notes=True
        )
        self._collector.reset(seed)
        self._inserted = 0
        self._notes: dict[str, float] = {}

    def collect(self, permit: Permit, weights: Weights | None) -> Receipt:
        """`weights` is None when this worker has the newest already."""
        if weights is not None:
            self._policy.load(weights)
            self._collector.set_version(weights.version)
        self._inserted = 0
        exploration = (True, permit.epsilons)
        collected = self._collector.steps(
            permit.steps, exploration, seconds=permit.seconds, flush=permit.flush
        )
        return Receipt(collected, self._inserted, dict(self._notes))

    def close(self) -> None:
        self._envs.close()

    def _push(self, chunk: Chunk) -> None:
        priorities = None
        if self._prioritized:
            priorities = self._policy.first_priorities(self._layout.read(chunk.rows, chunk.items))
        rows = {}
        for name, values in chunk.rows.items():
            if not name.startswith(NOTE):
                rows[name] = values
            elif values.ndim == 1:
                self._notes[name.removeprefix(NOTE)] = float(values[chunk.items["anchor"]].mean())
        shard = self._turn % len(self._shards)
        self._turn += 1
        call = self._shards[shard].call("add", Chunk(rows, chunk.items, priorities))
        reply_of(call, f"shard {shard}", self._deadline)
        self._inserted += chunk.steps
