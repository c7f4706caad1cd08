"""One policy's rows, from their arrival until the windows that read them are complete."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay_service.data.layout import Layout
from replay_service.data.rows import Piece, blank_rows, covered, packed
from replay_service.data.spec import Columns, select

# An optional column, of rows that will be flushed: true where a row is no anchor, and is only read by views.
CONTEXT = "context"


class SortedRows(NamedTuple):
    """The rows, lane by lane, and for each of them:"""

    rows: Columns
    logged: np.ndarray  # False for one that is only shown now, and will be added later.
    sent: np.ndarray  # It was an anchor before.
    after: np.ndarray  # Rows that follow it in its life.
    steps: np.ndarray  # If it is an anchor yet to be sent, the steps that are its alone; else zero.
    ready: np.ndarray  # It is such an anchor, and can be sent.
    open: np.ndarray  # Its life goes on.


class RowBuffer:
    """Takes rows at the cost of a list append. A lane's arrive in order, but lanes need not keep time."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.entries = list[Columns]()
        self._sent = np.zeros(0, bool)  # For the first entry, which the last cut left.
        self._blank = blank_rows(layout.views, 0)
        if layout.state_size:
            self._blank["state"] = np.zeros((0, layout.state_size), np.float32)

    def sorted_rows(self, latest: Sequence[Columns], flush: bool) -> SortedRows:
        window = self.layout.window
        rows, logged, sent = self._by_lane(latest)
        step = rows["step"]
        index = np.arange(len(logged))
        ends = rows["terminated"] | rows["truncated"]

        new_lane = np.diff(rows["lane"], prepend=-1) != 0
        starts = new_lane | (np.diff(step, prepend=-1) != 1) | np.roll(ends, 1)
        life = np.cumsum(starts) - 1
        last = np.flatnonzero(np.roll(starts, -1))
        superseded = ~np.roll(new_lane, -1)[last]
        closed = (ends[last] | superseded | flush)[life]
        after = last[life] - index

        # Synchronized agents keep to the environment's clock, so that their anchors fall together.
        phase = rows["tick" if self.layout.synchronized else "step"] % window.stride
        due = ((phase == 0) | (step == 0)) & (after > 0) & ~sent
        ready = due & (closed | (after >= window.ahead))
        ready &= closed | (np.bincount(life, ready) * window.stride >= self.layout.piece)[life]
        return SortedRows(
            rows, logged, sent, after, due * np.minimum(after, window.stride - phase), ready, ~closed
        )

    def cut(self, held: SortedRows, sending: np.ndarray, places: np.ndarray, count: int) -> Piece:
        """Pack the anchors that are `sending` into `places` of `count` slots. Keep what the others need."""
        rows = held.rows
        window = self.layout.window
        behind = self.layout.behind
        index = np.arange(len(sending))
        unsent = ((held.steps > 0) & ~sending) | (held.open & (held.after == 0))
        first = index - np.minimum(rows["step"], behind)
        last = index + held.after
        keep = covered(first[unsent], last[unsent], len(index)) & held.logged
        self.entries = [select(rows, keep)] if keep.any() else []
        self._sent = (held.sent | sending)[keep]

        anchor = index[sending]
        found = {
            "anchor": anchor,
            "after": np.minimum(held.after[sending], window.ahead).astype(np.int32),
            "steps": held.steps[sending].astype(np.int32),
        }
        if "state" in rows:
            found["state"] = rows.pop("state")[anchor - np.minimum(rows["step"][anchor], window.burn_in)]
        anchors = {name: np.zeros((count, *values.shape[1:]), values.dtype) for name, values in found.items()}
        for name, values in found.items():
            anchors[name][places] = values
        return packed(rows, anchors, behind)

    def _by_lane(self, latest: Sequence[Columns]) -> tuple[Columns, np.ndarray, np.ndarray]:
        """All rows, lane by lane; which of them are logged; which were anchors before."""
        entries = [*self.entries, *latest] if self.entries else [self._blank]
        order = np.argsort(np.concatenate([entry["lane"] for entry in entries]), kind="stable")
        rows = {}
        for name, like in max(entries, key=len).items():  # A row that is not acted on has fewer columns.
            parts = [
                entry[name] if name in entry else np.zeros((len(entry["lane"]), *like.shape[1:]), like.dtype)
                for entry in entries
            ]
            rows[name] = np.concatenate(parts, dtype=np.float32 if name == "reward" else like.dtype)[order]
        sent = np.pad(self._sent, (0, len(order) - len(self._sent)))
        logged = order < sum(len(entry["lane"]) for entry in self.entries)
        return rows, logged, sent[order] | rows.pop(CONTEXT, False)
