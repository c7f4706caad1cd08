"""Turns rows, in the order they arrive, into chunks of items for one table."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from actors.recording.row_buffer import RowBuffer, SortedRows
from replay_service.data.layout import Layout
from replay_service.data.spec import Columns
from replay_service.messages import Chunk

Rows = Mapping[str, Columns]  # By policy.


def chunk_steps(capacity: int) -> int:
    """A chunk is in lane order, so eviction follows time only if it is small beside its table."""
    return min(capacity // 4, 8192)


class Recorder:
    """Logs the rows of its table's policies, and does all other work when it cuts.

    Attributes:
        chunk_steps: the steps after which a long collection should cut.
        waiting: steps seen by the last cut that no chunk has held yet.
    """

    def __init__(
        self, layouts: Mapping[str, Layout], send: Callable[[Chunk], None], chunk_steps: int
    ) -> None:
        self._buffers = {policy: RowBuffer(layout) for policy, layout in layouts.items()}
        self._send = send
        self.chunk_steps = chunk_steps
        self.waiting = 0

    def add(self, rows: Rows) -> None:
        """Keep rows for good. A final row needs no action."""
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
        all_held = [
            buffer.sorted_rows([rows[policy] for rows in latest if policy in rows], flush)
            for policy, buffer in self._buffers.items()
        ]
        names = [_item_names(buffer.layout, held) for buffer, held in zip(buffers, all_held, strict=True)]
        pairs = list(zip(names, all_held, strict=True))
        items = np.setdiff1d(
            np.concatenate([name[held.ready] for name, held in pairs]),
            np.concatenate([name[(held.steps > 0) & ~held.ready] for name, held in pairs]),
        )
        pieces = {}
        self.waiting = 0
        for (policy, buffer), (name, held) in zip(self._buffers.items(), pairs, strict=True):
            sending = held.ready & np.isin(name, items)
            places = np.searchsorted(items, name[sending]) * buffer.layout.slots
            if buffer.layout.synchronized:
                places += _slots(buffer.layout, held.rows["agent"][sending])
            pieces[policy] = buffer.cut(held, sending, places, len(items) * buffer.layout.slots)
            self.waiting += int(held.steps[~sending].sum())
        if len(items):
            self._send(Chunk(pieces, len(items)))


def _item_names(layout: Layout, held: SortedRows) -> np.ndarray:
    """Anchors of one name make one item: each is alone, or they are all at one environment step."""
    if layout.synchronized:
        return (held.rows["episode"] & 0x7FFFFFFF) << 32 | held.rows["tick"]
    return np.arange(len(held.ready))


def _slots(layout: Layout, agents: np.ndarray) -> np.ndarray:
    if (agents == layout.slots).any():
        raise ValueError(
            "an agent joined that was not known at the start, and replay.sampling=synchronized has no slot "
            "for it: list it in the environment's possible_agents"
        )
    return agents
