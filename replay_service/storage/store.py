"""One policy's part of a table: its rows, and the anchors of each item."""

import math
from dataclasses import replace

import numpy as np

from replay_service.data import codec
from replay_service.data.costs import COST
from replay_service.data.layout import Layout
from replay_service.data.rows import Piece, packed, step_rows
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.spec import Columns, take
from replay_service.stats.ledger import Ledger
from replay_service.storage.images import CompressedImages
from replay_service.storage.ring import Ring

_READ = ("anchor", "after", "state")


class Store:
    """The anchors of the item with key k are the entries from k * slots on."""

    def __init__(self, policy: str, layout: Layout, capacity: int, image_share: float) -> None:
        self.layout = layout
        self._one_step = replace(layout, window=replace(layout.window, n_step=1))
        self.ledger = Ledger(policy, layout.agents)
        self.rewards = SeenRewards()
        self.costs = {COST + key: SeenRewards() for key in layout.views.spec.costs}  # As negative rewards.
        self._rows = Ring(int(capacity * layout.rows_per_step) + layout.seam)
        self._anchors = Ring(-(-capacity // layout.window.stride))
        compressed = layout.views.spec.images if layout.compressed else {}
        most = self._rows.size * sum(map(codec.most_bytes, compressed.values()))
        limit = image_share * most if compressed and image_share < 1 else math.inf
        self.images = CompressedImages(self._rows, tuple(compressed), limit)

    @property
    def live_bytes(self) -> int:
        return self._rows.live_bytes + self._anchors.live_bytes + self.images.nbytes

    def append(self, piece: Piece) -> None:
        anchor = piece.anchors["anchor"]
        steps = piece.anchors["steps"]
        # Rows are sorted by agent and items by time, so a later item may read earlier rows.
        needed = np.minimum.accumulate(np.where(steps > 0, anchor, len(piece.rows["step"]))[::-1])[::-1]
        anchors = {"draws": np.zeros(len(anchor), np.int32)} | piece.anchors
        anchors |= {"anchor": anchor + self._rows.end, "back": (anchor - needed).astype(np.int32)}
        self._anchors.append(anchors)
        rows = self.layout.as_stored(piece.rows)
        self._rows.append(rows)
        self.images.count(rows)
        self.ledger.count(self.ledger.added, self._rows.take, anchors)
        clip = self.layout.window.reward_clip
        reward = piece.rows["reward"].clip(-clip, clip) if clip else piece.rows["reward"]
        self.rewards = SeenRewards.together([self.rewards, self._seen_in(piece, reward)])
        for name, seen in self.costs.items():
            self.costs[name] = SeenRewards.together([seen, self._seen_in(piece, -piece.rows[name])])

    def steps(self, keys: np.ndarray) -> np.ndarray:
        return self._anchors.take("steps", self._entries(keys)).reshape(len(keys), -1).sum(axis=1)

    def drop(self, oldest: np.ndarray) -> None:
        entries = self._entries(oldest)
        anchors = {name: self._anchors.take(name, entries) for name in ("anchor", "steps", "draws")}
        self.ledger.count(self.ledger.evicted, self._rows.take, anchors)
        self._anchors.first += len(entries)
        first = self._rows.first
        if len(self._anchors):
            anchor, back = (
                self._anchors.take(name, np.array(self._anchors.first)) for name in ("anchor", "back")
            )
            self._rows.first = max(self._rows.first, int(anchor - back) - self.layout.behind)
        else:
            self._rows.first = self._rows.end
        self.images.free(first, self._rows.first)

    def draw(self, keys: np.ndarray, age: np.ndarray) -> tuple[Columns, Columns]:
        """Read windows, [keys * slots, ...], and their frames. Count them as sampled."""
        places = self._anchors.places(self._entries(keys))
        batch, frames = self.layout.read_framed(self._rows.columns, self._anchors_at(places))
        batch["draws"] = self.ledger.drawn(self._anchors.columns["draws"], places, batch)
        batch["age"] = age.repeat(self.layout.slots) if self.layout.synchronized else age
        return batch, frames

    def read_one_step(self, keys: np.ndarray) -> tuple[Columns, Columns]:
        """As `draw`, with returns of one step. It counts nothing."""
        anchors = self._anchors_at(self._anchors.places(self._entries(keys)))
        return self._one_step.read_framed(self._rows.columns, anchors)

    def episode(self, episode: int, single: Layout) -> tuple[np.ndarray, Columns]:
        """The entries of an episode's anchors, and what `single` reads of each one's first step."""
        entries = np.arange(self._anchors.first, self._anchors.end)
        if len(entries):
            entries = entries[self._rows.take("episode", self._anchors.take("anchor", entries)) == episode]
        if not len(entries):
            raise KeyError(f"no step of episode {episode} is stored")
        anchors = self._anchors_at(self._anchors.places(entries))
        return entries, single.read(self._rows.columns, anchors | {"after": np.ones_like(anchors["after"])})

    def piece(self, keys: np.ndarray) -> Piece:
        entries = self._entries(keys)
        anchors = {
            name: self._anchors.take(name, entries) for name in self._anchors.columns if name != "back"
        }
        return packed(self._rows.columns, anchors, self.layout.behind)

    def _seen_in(self, piece: Piece, reward: np.ndarray) -> SeenRewards:
        """`reward` has an entry for each of the piece's rows."""
        rows = piece.rows
        after = step_rows(piece.anchors) + 1
        if len(self.layout.agents) > 1:  # A reward that a team shares has come only once.
            columns = (rows["tick"], rows["episode"], reward, rows["terminated"])
            keys = np.stack([column[after] for column in columns], dtype=float)
            order = np.lexsort(keys)
            after = after[order[np.diff(keys[:, order], prepend=np.nan).any(axis=0)]]
        return SeenRewards.of_steps(reward[after], rows["terminated"][after], rows["step"][after])

    def _entries(self, keys: np.ndarray) -> np.ndarray:
        slots = self.layout.slots
        return keys if slots == 1 else (keys[:, None] * slots + np.arange(slots)).ravel()

    def _anchors_at(self, places: np.ndarray) -> Columns:
        columns = self._anchors.columns
        anchors = {name: take(columns[name], places) for name in _READ if name in columns}
        anchors["anchor"] -= self._rows.lap
        return anchors
