"""The acting core: collects what a permit allows, and pushes it to the shards."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from actors.collect_stats import CollectStats
from actors.collector import Collector
from actors.policy import TrainedPolicy
from actors.recorder import Recorder
from actors.stepper import Stepper, first_episode
from replay_service.memory import keep_freed_memory
from replay_service.messages import Chunk, Handle, Weights
from replay_service.outbox import Outbox
from replay_service.rows import Piece
from replay_service.spec import select
from replay_service.window import NOTE, Layout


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
    """What became of a permit, by policy.

    Attributes:
        inserted: steps that a shard has acknowledged since the last receipt.
        unanswered: the shards that have yet to acknowledge a chunk.
        notes: the means of the policy's scalar notes.
    """

    collected: CollectStats
    inserted: Counter[str]
    unanswered: tuple[int, ...]
    notes: dict[tuple[str, str], float]


class Worker:
    """Chunks go to the shards in turn. While one has nowhere to go no step is taken, so none pile up.

    Args:
        serial: its number among all the workers that the run has started.
    """

    def __init__(
        self,
        *,
        serial: int,
        stepper: Callable[[], Stepper],
        policies: Callable[[], Mapping[str, TrainedPolicy]],
        tables: Sequence[Mapping[str, Layout]],
        chunk_steps: int,
        prioritized: bool,
        shards: Sequence[Handle],
        deadline: float,
        seed: int,
    ) -> None:
        self._policies, self._tables, self._prioritized = policies(), tables, prioritized
        self._outbox = Outbox(shards, deadline, serial)
        self._stepper, self._seed = stepper(), seed
        self._stepper.next_episode = first_episode(serial)
        recorders = [
            Recorder(one, partial(self._push, table), chunk_steps) for table, one in enumerate(tables)
        ]
        self._collector = Collector(self._stepper, self._policies, recorders, notes=True, ahead=prioritized)
        self._started = False
        keep_freed_memory()
        self._notes: dict[tuple[str, str], float] = {}

    @property
    def turns(self) -> int:
        return self._collector.turns

    def collect(self, permit: Permit, weights: Mapping[str, Weights] | None) -> Receipt:
        """`weights` is None when this worker has the newest already."""
        if not self._started:
            self._started = True
            self._collector.reset(self._seed)
        for policy, one in (weights or {}).items():
            self._policies[policy].load(one)
            self._collector.versions[policy] = one.version
        self._outbox.open()
        steps = 0 if self._outbox.is_full else permit.steps
        exploration = dict.fromkeys(self._policies, (True, permit.epsilons))
        collected = self._collector.steps(steps, exploration, seconds=permit.seconds, flush=permit.flush)
        if permit.flush:
            self._outbox.push(everything=True)
        return Receipt(collected, self._outbox.take_inserted(), self._outbox.unanswered, dict(self._notes))

    def connect(self, index: int, shard: Handle) -> None:
        self._outbox.connect(index, shard)

    def close(self) -> None:
        self._stepper.close()

    def _push(self, table: int, chunk: Chunk) -> None:
        priorities = self._first_priorities(self._tables[table], chunk) if self._prioritized else None
        pieces = {policy: self._without_notes(policy, piece) for policy, piece in chunk.pieces.items()}
        self._outbox.put(table, Chunk(pieces, chunk.items, priorities))

    def _first_priorities(self, layouts: Mapping[str, Layout], chunk: Chunk) -> np.ndarray | None:
        """An item's is the largest of its agents'."""
        largest = np.zeros(chunk.items)
        for policy, (rows, anchors) in chunk.pieces.items():
            if len(filled := np.flatnonzero(anchors["steps"])):
                found = self._policies[policy].first_priorities(
                    layouts[policy].read(rows, select(anchors, filled), inputs=False)
                )
                if found is None:
                    return None
                np.maximum.at(largest, filled // layouts[policy].slots, found.astype(float))
        return largest

    def _without_notes(self, policy: str, piece: Piece) -> Piece:
        rows, acted = {}, piece.anchors["anchor"][piece.anchors["steps"] > 0]
        for name, values in piece.rows.items():
            if not name.startswith(NOTE) or name.removeprefix(NOTE) in self._policies[policy].stored_notes:
                rows[name] = values
            elif values.ndim == 1 and len(acted):
                self._notes[policy, name.removeprefix(NOTE)] = float(values[acted].mean())
        return Piece(rows, piece.anchors)
