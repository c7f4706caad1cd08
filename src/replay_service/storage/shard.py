"""The replay core: tables behind the messages of workers and the learner."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from apex_plumbing.allocator import keep_freed_memory
from replay_service.data.layout import Layout
from replay_service.data.rows import Piece, blank_rows
from replay_service.data.window import Rule
from replay_service.messages import Chunk, Feedback, Sample
from replay_service.stats.series import Stats, add_to
from replay_service.storage.table import Table


class Shard:
    """Keys restart with a table, so each shard's `incarnation` travels with its keys.

    `capacities` and `image_shares` have a value for each of `tables`; see `Table`.
    """

    def __init__(
        self,
        tables: Sequence[Mapping[str, Layout]],
        capacities: Sequence[int],
        rules: tuple[Rule, ...],
        seed: int,
        incarnation: int = 0,
        image_shares: Sequence[float] | None = None,
    ) -> None:
        rng = np.random.default_rng(seed)
        shares = image_shares or [1.0] * len(tables)
        self._tables = [
            Table(layouts, capacity, rules, rng, share)
            for layouts, capacity, share in zip(tables, capacities, shares, strict=True)
        ]
        self._incarnation = incarnation
        self._last_numbers: dict[int, int] = {}  # By sender.
        keep_freed_memory()
        _compile(next(iter(tables[0].values())), rules)

    def add(self, table: int, chunk: Chunk) -> None:
        if chunk.ticket is not None:
            if chunk.ticket.number <= self._last_numbers.get(chunk.ticket.sender, -1):
                return
            self._last_numbers[chunk.ticket.sender] = chunk.ticket.number
        self._tables[table].add(chunk)

    def sample(self, counts: Sequence[tuple[int, ...]], feedback: Mapping[int, Feedback]) -> list[Sample]:
        """Apply the priorities that ride on the request, then draw from each table."""
        for table, update in feedback.items():
            self._tables[table].update(
                update.keys, update.priorities, ours=update.incarnation == self._incarnation
            )
        return [
            replace(table.sample(count), incarnation=self._incarnation)
            for table, count in zip(self._tables, counts, strict=True)
        ]

    def keys(self) -> list[range]:
        return [table.keys for table in self._tables]

    def export(self, table: int, keys: range) -> Chunk | None:
        return self._tables[table].export(keys)

    def stats(self) -> Stats:
        stats: Stats = {}
        for table in self._tables:
            table.report(own := Stats())
            add_to(stats, own)  # A policy with a dataset has two tables.
        return stats


def _compile(layout: Layout, rules: tuple[Rule, ...]) -> None:
    """Use a table of one step, so that compiling overlaps other processes' start and delays no call."""
    layout = replace(layout, synchronized=False)
    ones = np.ones(1, np.int32)
    piece = Piece(
        blank_rows(layout.views, 2), {"anchor": np.zeros(1, np.int64), "after": ones, "steps": ones}
    )
    table = Table({"": layout}, 64, rules, np.random.default_rng(0))
    table.add(Chunk({"": piece}, 1))
    keys = table.sample((2,) * len(rules)).keys
    if not all(isinstance(rule, str) for rule in rules):
        table.update(keys, np.ones(len(keys)))
