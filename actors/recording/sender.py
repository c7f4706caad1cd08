"""Gives a chunk its first priorities, puts its rows in the form that replay stores, and sends it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from actors.agent import TrainedPolicy
from actors.recording.outbox import Outbox
from replay_service.data.layout import Layout
from replay_service.data.origin import Origin
from replay_service.data.rows import Piece
from replay_service.data.spec import Columns, group, select
from replay_service.data.window import NEXT, NOTE, NOW
from replay_service.messages import Chunk

_AT_ONCE = 256  # Relabelled steps that a network sees in one pass.


class Sender:
    """`notes` holds the newest mean of each scalar note, by policy and name."""

    def __init__(
        self,
        outbox: Outbox,
        policies: Mapping[str, TrainedPolicy],
        tables: Sequence[Mapping[str, Layout]],
        prioritized: bool,
    ) -> None:
        self._outbox = outbox
        self._policies = policies
        self._tables = tables
        self._prioritized = prioritized
        self.notes: dict[tuple[str, str], float] = {}

    def send(self, table: int, chunk: Chunk) -> None:
        priorities = self._first_priorities(self._tables[table], chunk) if self._prioritized else None
        pieces = {policy: self._without_notes(policy, piece) for policy, piece in chunk.pieces.items()}
        self._put(table, Chunk(pieces, chunk.items, priorities), Origin.LIVE)

    def send_relabelled(self, table: int, chunk: Chunk) -> None:
        priorities = self._fresh_priorities(self._tables[table], chunk) if self._prioritized else None
        self._put(table, Chunk(chunk.pieces, chunk.items, priorities), Origin.RELABELLED)

    def _put(self, table: int, chunk: Chunk, origin: Origin) -> None:
        """Images are compressed here, so that a shard only moves their bytes."""
        layouts = self._tables[table]
        pieces = {
            policy: Piece(layouts[policy].as_stored(rows), anchors)
            for policy, (rows, anchors) in chunk.pieces.items()
        }
        self._outbox.put(table, replace(chunk, pieces=pieces), origin)

    def _fresh_priorities(self, layouts: Mapping[str, Layout], chunk: Chunk) -> np.ndarray | None:
        """Priorities of relabelled steps. The action values from acting were for another goal."""
        [(name, (rows, anchors))] = chunk.pieces.items()
        policy = self._policies[name]
        parts = []
        for start in range(0, chunk.items, _AT_ONCE):
            batch = layouts[name].read(rows, select(anchors, slice(start, start + _AT_ONCE)))
            found = policy.first_priorities(batch | _notes(policy, batch, NOW) | _notes(policy, batch, NEXT))
            if found is None:
                return None
            parts.append(found.astype(float))
        return np.concatenate(parts)

    def _first_priorities(self, layouts: Mapping[str, Layout], chunk: Chunk) -> np.ndarray | None:
        """An item's priority is the largest of its agents' priorities."""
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
        rows = {}
        acted = piece.anchors["anchor"][piece.anchors["steps"] > 0]
        for name, values in piece.rows.items():
            if not name.startswith(NOTE) or name.removeprefix(NOTE) in self._policies[policy].stored_notes:
                rows[name] = values
            elif values.ndim == 1 and len(acted):
                self.notes[policy, name.removeprefix(NOTE)] = float(values[acted].mean())
        return Piece(rows, piece.anchors)


def _notes(policy: TrainedPolicy, batch: Columns, prefix: str) -> Columns:
    no_state = np.zeros((len(batch["step"]), 0), np.float32)
    _, _, notes = policy.act(group(batch, prefix), no_state, None)
    return {prefix + NOTE + name: values for name, values in notes.items()}
