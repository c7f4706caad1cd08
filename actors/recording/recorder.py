"""Turns rows, in the order they arrive, into chunks of items for one table."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from actors.recording.row_buffer import RowBuffer, SortedRows
from replay_service.data.layout import Layout
from replay_service.data.spec import Columns
from replay_service.messages import Chunk

Rows = Mapping[str, Columns]  # By policy.


def chunk_steps(capacity: int) -> int:
    """A chunk is sorted by agent and not by time, so it must be small for eviction to go by age."""
    return min(capacity // 4, 8192)


class Recorder:
    """Logs the rows of its table's policies. All other work waits for `cut`, which makes a chunk of them.

    Attributes:
        chunk_steps: the steps after which a long collection should cut.
        waiting: the steps that the last cut left for a later chunk.
    """

    def __init__(
        self, layouts: Mapping[str, Layout], send: Callable[[Chunk], None], chunk_steps: int
    ) -> None:
        self._buffers = {policy: RowBuffer(layout) for policy, layout in layouts.items()}
        self._send = send
        self.chunk_steps = chunk_steps
        self.waiting = 0

    def add(self, rows: Rows) -> None:
        """Log rows that will not change any more. Each has its action, unless it is a final row."""
        for policy, buffer in self._buffers.items():
            if policy in rows:
                buffer.entries.append(rows[policy])

    def cut(self, latest: Sequence[Rows] = (), *, flush: bool = False) -> None:
        """Send every item whose windows are all complete, with the rows that they read.

        Args:
            latest: rows that follow the buffer and will be added later, once acted on.
            flush: the episodes stop here. They are cut, not ended, so their last steps bootstrap.
        """
        if not any(buffer.entries for buffer in self._buffers.values()):
            return
        buffers = list(self._buffers.values())
        all_sorted = [
            buffer.sorted_rows([rows[policy] for rows in latest if policy in rows], flush)
            for policy, buffer in self._buffers.items()
        ]
        names = [
            _item_names(buffer.layout, buffered) for buffer, buffered in zip(buffers, all_sorted, strict=True)
        ]
        pairs = list(zip(names, all_sorted, strict=True))
        items = np.setdiff1d(
            np.concatenate([name[buffered.ready] for name, buffered in pairs]),
            np.concatenate([name[(buffered.steps > 0) & ~buffered.ready] for name, buffered in pairs]),
        )
        pieces = {}
        self.waiting = 0
        for (policy, buffer), (name, buffered) in zip(self._buffers.items(), pairs, strict=True):
            sending = buffered.ready & np.isin(name, items)
            places = np.searchsorted(items, name[sending]) * buffer.layout.slots
            if buffer.layout.synchronized:
                places += _slots(buffer.layout, buffered.rows["agent"][sending])
            pieces[policy] = buffer.cut(buffered, sending, places, len(items) * buffer.layout.slots)
            self.waiting += int(buffered.steps[~sending].sum())
        if len(items):
            self._send(Chunk(pieces, len(items)))


def _item_names(layout: Layout, buffered: SortedRows) -> np.ndarray:
    """A number for each row. Anchors with the same number make one item, as synchronized agents' do."""
    if layout.synchronized:
        return (buffered.rows["episode"] & 0x7FFFFFFF) << 32 | buffered.rows["tick"]
    return np.arange(len(buffered.ready))


def _slots(layout: Layout, agents: np.ndarray) -> np.ndarray:
    if (agents == layout.slots).any():
        raise ValueError(
            "an agent joined that was not known at the start, and replay.sampling=synchronized has no slot "
            "for it: list it in the environment's possible_agents"
        )
    return agents
