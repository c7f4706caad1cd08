"""Turns rows, in the order they arrive, into chunks of episode pieces."""

from collections.abc import Callable, Sequence

import numpy as np

from replay_service.messages import Chunk
from replay_service.spec import Columns, select
from replay_service.window import Layout


class Recorder:
    """Logs rows at the cost of a list append, and does all other work when it cuts.

    Rows of one lane (`env`) arrive in order, but lanes need not keep time with each other.
    """

    def __init__(self, layout: Layout, send: Callable[[Chunk], None], capacity: int = 10**6) -> None:
        self._layout, self._send = layout, send
        # When to cut during a long call. A chunk is in lane order, so eviction keeps to the order
        # of time only if chunks are small beside the `capacity` of the table that they go to.
        self.chunk_steps = min(capacity // 4, 8192)
        self._log: list[Columns] = []
        self._sent = np.zeros(0, bool)  # Which rows of the log's first entry were anchors before.
        self.waiting = 0  # Steps seen by the last cut that no chunk has held yet.

    def add(self, rows: Columns) -> None:
        """Log rows for good. A final row needs no action."""
        self._log.append(rows)

    def cut(self, latest: Sequence[Columns] = (), *, flush: bool = False) -> None:
        """Send every anchor whose window is complete, with the rows that it reads.

        Args:
            latest: rows that follow the log and will be added later, once acted on.
            flush: the episodes stop here. They are cut, not ended, so their last steps bootstrap.
        """
        if not self._log:
            return
        window = self._layout.window
        behind = self._layout.behind
        rows, logged, sent = self._by_lane(latest)
        step, index = rows["step"], np.arange(len(logged))

        new_lane = np.diff(rows["env"], prepend=-1) != 0
        starts = new_lane | (step == 0)
        episode = np.cumsum(starts) - 1
        last = np.append(index[starts][1:], len(index)) - 1
        superseded = ~np.append(new_lane[1:], True)[last]
        closed = (rows["terminated"][last] | rows["truncated"][last] | superseded | flush)[episode]
        after = last[episode] - index

        due = (step % window.stride == 0) & (after > 0) & ~sent
        ready = due & (closed | (after >= window.ahead))
        ready &= closed | (np.bincount(episode, ready) * window.stride >= self._layout.piece)[episode]
        steps = np.minimum(after, window.stride)
        self.waiting = int(steps[due & ~ready].sum())

        before = np.minimum(step, behind)
        unsent = ~closed & ((due & ~ready) | (after == 0))
        keep = _covered((index - before)[unsent], (index + after)[unsent], len(index)) & logged
        self._log, self._sent = ([select(rows, keep)] if keep.any() else []), (sent | ready)[keep]
        if not ready.any():
            return

        anchor, after = index[ready], np.minimum(after[ready], window.ahead)
        needed = _covered(anchor - before[ready], anchor + after, len(index))
        items = {
            "anchor": (np.cumsum(needed) - 1)[anchor],
            "after": after.astype(np.int32),
            "steps": steps[ready].astype(np.int32),
        }
        if "state" in rows:
            items["state"] = rows.pop("state")[anchor - np.minimum(step[anchor], window.burn_in)]
        self._send(Chunk(select(rows, needed), items))

    def _by_lane(self, latest: Sequence[Columns]) -> tuple[Columns, np.ndarray, np.ndarray]:
        """All rows, lane by lane; which of them are logged; which were anchors before."""
        entries = [*self._log, *latest]
        order = np.argsort(np.concatenate([entry["env"] for entry in entries]), kind="stable")
        rows = {}
        for name, like in max(entries, key=len).items():
            parts = [
                entry[name] if name in entry else np.zeros((len(entry["env"]), *like.shape[1:]), like.dtype)
                for entry in entries
            ]
            rows[name] = np.concatenate(parts, dtype=np.float32 if name == "reward" else like.dtype)[order]
        sent = np.pad(self._sent, (0, len(order) - len(self._sent)))
        return rows, order < sum(len(entry["env"]) for entry in self._log), sent[order]


def _covered(first: np.ndarray, last: np.ndarray, count: int) -> np.ndarray:
    """Which of `count` rows lie in any of the ranges first[i] to last[i], inclusive."""
    depth = np.bincount(first, minlength=count + 1) - np.bincount(last + 1, minlength=count + 1)
    return np.cumsum(depth)[:-1] > 0
