"""The replay core: one table behind the messages of workers and the learner."""

from dataclasses import replace

import numpy as np

from replay_service.messages import Chunk, Feedback, Sample, Stats
from replay_service.table import Table
from replay_service.window import Layout


class Shard:
    """Keys restart with a table, so each one's `incarnation` travels with its keys."""

    def __init__(
        self,
        layout: Layout,
        capacity: int,
        exponents: tuple[float | None, ...],
        seed: int,
        incarnation: int = 0,
    ) -> None:
        self._table = Table(layout, capacity, exponents, np.random.default_rng(seed))
        self._incarnation = incarnation

    def add(self, chunk: Chunk) -> None:
        self._table.add(chunk)

    def sample(self, counts: tuple[int, ...], feedback: Feedback | None) -> Sample:
        """Apply the priorities that ride on the request, then draw."""
        if feedback is not None:
            self._table.update(
                feedback.keys, feedback.priorities, ours=feedback.incarnation == self._incarnation
            )
        return replace(self._table.sample(counts), incarnation=self._incarnation)

    def stats(self) -> Stats:
        return self._table.stats()
