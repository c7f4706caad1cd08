"""The replay core: tables behind the messages of workers and the learner."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from apex_plumbing.allocator import keep_freed_memory
from apex_plumbing.seeds import derive_seed
from replay_service.data.layout import Layout
from replay_service.data.rows import Piece, blank_rows
from replay_service.data.window import Rule
from replay_service.messages import Chunk, Feedback, Sample
from replay_service.stats.series import Stats, add_to
from replay_service.storage.table import Table


class TableSpec(NamedTuple):
    """The arguments of a `Table`."""

    layouts: Mapping[str, Layout]
    capacity: int
    image_share: float = 1.0


class ShardSpec(NamedTuple):
    """What a shard is made from. Each table has a selector for each of the `rules`. `seed` is the run's."""

    tables: Sequence[TableSpec]
    rules: tuple[Rule, ...]
    seed: int = 0


class Shard:
    """`serial` numbers all the shards that the run has started.

    A replacement reuses the keys of the shard that it replaces, so samples and priorities carry the number.
    """

    def __init__(
        self, spec: ShardSpec, serial: int = 0, last_chunks: Mapping[int, int] | None = None
    ) -> None:
        rng = np.random.default_rng(derive_seed(spec.seed, "shard", serial))
        self._tables = [
            Table(layouts, capacity, spec.rules, rng, image_share)
            for layouts, capacity, image_share in spec.tables
        ]
        self._serial = serial
        self._last_numbers = dict(last_chunks or {})  # The number of each sender's latest chunk.
        keep_freed_memory()
        _compile(next(iter(spec.tables[0].layouts.values())), spec.rules)

    def add(self, table: int, chunk: Chunk) -> None:
        if chunk.chunk_id is not None:
            if chunk.chunk_id.number <= self._last_numbers.get(chunk.chunk_id.sender, -1):
                return
            self._last_numbers[chunk.chunk_id.sender] = chunk.chunk_id.number
        self._tables[table].add(chunk)

    def sample(
        self, counts: Sequence[tuple[int, ...]], feedback: Mapping[int, Feedback], with_one_step: bool = False
    ) -> list[Sample]:
        """Apply the priorities that come with the request, then draw from each table."""
        for table, update in feedback.items():
            self._tables[table].update(update.keys, update.priorities, ours=update.serial == self._serial)
        return [
            replace(table.sample(count, with_one_step), serial=self._serial)
            for table, count in zip(self._tables, counts, strict=True)
        ]

    def keys(self) -> list[range]:
        return [table.keys for table in self._tables]

    def contents(self) -> tuple[list[range], dict[int, int]]:
        """Each table's keys, and the number of each worker's last chunk. The driver's are below zero."""
        return self.keys(), {sender: last for sender, last in self._last_numbers.items() if sender >= 0}

    def export(self, table: int, keys: range) -> Chunk | None:
        return self._tables[table].export(keys)

    def stats(self) -> Stats:
        stats: Stats = {}
        for table in self._tables:
            table.report(own := Stats())
            add_to(stats, own)  # A policy with a dataset has two tables.
        return stats


def _compile(layout: Layout, rules: tuple[Rule, ...]) -> None:
    """Have numba compile now, on a table of one step, while the other processes are still starting."""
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
