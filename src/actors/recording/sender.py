"""Gives a chunk its first priorities, takes off the notes that the learner does not read, and sends it."""

from collections.abc import Mapping, Sequence

import numpy as np

from actors.agent import TrainedPolicy
from actors.recording.outbox import Outbox
from replay_service.data.layout import Layout
from replay_service.data.rows import Piece
from replay_service.data.spec import select
from replay_service.data.window import NOTE
from replay_service.messages import Chunk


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
        rows = {}
        acted = piece.anchors["anchor"][piece.anchors["steps"] > 0]
        for name, values in piece.rows.items():
            if not name.startswith(NOTE) or name.removeprefix(NOTE) in self._policies[policy].stored_notes:
                rows[name] = values
            elif values.ndim == 1 and len(acted):
                self.notes[policy, name.removeprefix(NOTE)] = float(values[acted].mean())
        return Piece(rows, piece.anchors)
