"""Turns rows, in the order they arrive, into chunks of items for one table."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from actors.recording.row_buffer import RowBuffer, SortedRows
from replay_service.data.layout import Layout
from replay_service.data.spec import Columns
from replay_service.messages import Chunk

Rows = Mapping[str, Columns]  # By policy.


def chunk_steps(capacity: int, envs: int = 1) -> int:
    """A chunk is sorted by agent and not by time, so it must be small for eviction to go by age.

    Yet each cut sorts the last few rows of all `envs` again, so it should span many turns.
    """
    return min(capacity // 4, max(8192, 16 * envs))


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
        pick = _shared_items if buffers[0].layout.synchronized else _own_items
        items, picked = pick([buffer.layout for buffer in buffers], all_sorted)
        pieces = {}
        self.waiting = 0
        for (policy, buffer), buffered, (sending, places) in zip(
            self._buffers.items(), all_sorted, picked, strict=True
        ):
            pieces[policy] = buffer.cut(buffered, sending, places, items * buffer.layout.slots)
            self.waiting += int(buffered.steps[~sending].sum())
        if items:
            self._send(Chunk(pieces, items))


class _Picked(NamedTuple):
    """Which of a policy's rows are sent as anchors, and each one's place among the chunk's slots."""

    sending: np.ndarray
    places: np.ndarray


def _own_items(layouts: Sequence[Layout], all_sorted: Sequence[SortedRows]) -> tuple[int, list[_Picked]]:
    """The table has one policy, and each anchor that is ready makes an item. Their number comes first."""
    [buffered] = all_sorted
    items = int(np.count_nonzero(buffered.ready))
    return items, [_Picked(buffered.ready, np.arange(items))]


def _shared_items(layouts: Sequence[Layout], all_sorted: Sequence[SortedRows]) -> tuple[int, list[_Picked]]:
    """The anchors of all agents at one tick of an episode make an item, once all of them are ready."""
    names = [(each.rows["episode"] & 0x7FFFFFFF) << 32 | each.rows["tick"] for each in all_sorted]
    pairs = list(zip(names, all_sorted, strict=True))
    items = np.setdiff1d(
        np.concatenate([name[buffered.ready] for name, buffered in pairs]),
        np.concatenate([name[(buffered.steps > 0) & ~buffered.ready] for name, buffered in pairs]),
    )
    picked = []
    for layout, (name, buffered) in zip(layouts, pairs, strict=True):
        sending = buffered.ready & np.isin(name, items)
        firsts = np.searchsorted(items, name[sending]) * layout.slots
        picked.append(_Picked(sending, firsts + _slots(layout, buffered.rows["agent"][sending])))
    return len(items), picked


def _slots(layout: Layout, agents: np.ndarray) -> np.ndarray:
    if (agents == layout.slots).any():
        raise ValueError(
            "an agent joined that was not known at the start, and replay.sampling=synchronized has no slot "
            "for it: list it in the environment's possible_agents"
        )
    return agents
