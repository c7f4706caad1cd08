"""One policy's rows, from their arrival until the windows that read them are complete."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay_service.data.layout import Layout
from replay_service.data.rows import Piece, blank_rows, covered, packed
from replay_service.data.spec import Columns, select, take

# An optional column of relabelled rows. It is true where a row is no anchor, and is there only for views.
CONTEXT = "context"


class SortedRows(NamedTuple):
    """The rows, sorted by `lane`, so that each agent's are consecutive. The arrays have an entry a row."""

    rows: Columns
    logged: np.ndarray  # False for a row that is only shown to this cut, and will be added later.
    sent: np.ndarray  # An earlier chunk had the row as an anchor.
    after: np.ndarray  # How many rows of the same agent and episode follow it.
    steps: np.ndarray  # For an unsent anchor, the steps from it to the next anchor. Otherwise zero.
    ready: np.ndarray  # The row is an unsent anchor whose window is complete.
    open: np.ndarray  # Its agent's episode goes on.


class RowBuffer:
    """Takes rows at the cost of a list append. Each agent's come in order, at that agent's own pace."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.entries = list[Columns]()
        self._sent = np.zeros(0, bool)  # `SortedRows.sent` of the rows that the last cut kept.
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
        run = np.cumsum(starts) - 1  # Numbers each run of consecutive rows of one agent's episode.
        last = np.flatnonzero(np.roll(starts, -1))
        superseded = ~np.roll(new_lane, -1)[last]
        closed = (ends[last] | superseded | flush)[run]
        after = last[run] - index

        # Synchronized agents keep to the environment's clock, so that their anchors fall together.
        phase = rows["tick" if self.layout.synchronized else "step"] % window.stride
        is_unsent_anchor = ((phase == 0) | (step == 0)) & (after > 0) & ~sent
        ready = is_unsent_anchor & (closed | (after >= window.ahead))
        ready &= closed | (np.bincount(run, ready) * window.stride >= self.layout.piece)[run]
        return SortedRows(
            rows,
            logged,
            sent,
            after,
            is_unsent_anchor * np.minimum(after, window.stride - phase),
            ready,
            ~closed,
        )

    def cut(self, buffered: SortedRows, sending: np.ndarray, places: np.ndarray, count: int) -> Piece:
        """Pack the anchors that are `sending` into `places` of `count` slots. Keep what the others need."""
        rows = buffered.rows
        window = self.layout.window
        behind = self.layout.behind
        index = np.arange(len(sending))
        unsent = ((buffered.steps > 0) & ~sending) | (buffered.open & (buffered.after == 0))
        first = index - np.minimum(rows["step"], behind)
        last = index + buffered.after
        keep = covered(first[unsent], last[unsent], len(index)) & buffered.logged
        self.entries = [select(rows, keep)] if keep.any() else []
        self._sent = (buffered.sent | sending)[keep]

        anchor = index[sending]
        found = {
            "anchor": anchor,
            "after": np.minimum(buffered.after[sending], window.ahead).astype(np.int32),
            "steps": buffered.steps[sending].astype(np.int32),
        }
        if "state" in rows:
            found["state"] = rows.pop("state")[anchor - np.minimum(rows["step"][anchor], window.burn_in)]
        anchors = {name: np.zeros((count, *values.shape[1:]), values.dtype) for name, values in found.items()}
        for name, values in found.items():
            anchors[name][places] = values
        return packed(rows, anchors, behind)

    def _by_lane(self, latest: Sequence[Columns]) -> tuple[Columns, np.ndarray, np.ndarray]:
        """The first three fields of `SortedRows`."""
        entries = [*self.entries, *latest] if self.entries else [self._blank]
        order = np.argsort(np.concatenate([entry["lane"] for entry in entries]), kind="stable")
        rows = {}
        for name, like in max(entries, key=len).items():  # A row that is not acted on has fewer columns.
            parts = [
                entry[name] if name in entry else np.zeros((len(entry["lane"]), *like.shape[1:]), like.dtype)
                for entry in entries
            ]
            joined = np.concatenate(parts, dtype=np.float32 if name == "reward" else like.dtype)
            rows[name] = take(joined, order)
        sent = np.pad(self._sent, (0, len(order) - len(self._sent)))
        logged = order < sum(len(entry["lane"]) for entry in self.entries)
        return rows, logged, sent[order] | rows.pop(CONTEXT, False)
