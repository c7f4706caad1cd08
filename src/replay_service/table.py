"""Rows, the items anchored in them, and the selectors that draw those items."""

import time
from dataclasses import dataclass

import numpy as np

from replay_service.messages import Chunk, Sample, Stats
from replay_service.ring import Ring
from replay_service.selectors import Prioritized, Selector, Uniform
from replay_service.spec import Columns, select
from replay_service.views import Views
from replay_service.window import Window, read

MIN_PRIORITY = 1e-12  # Only keeps masses positive; far below any reward's scale.
MAX_PRIORITY = 1e30  # Keeps masses, and their sum, finite.


@dataclass(frozen=True)
class Layout:
    """How episodes are cut, stored and read.

    Attributes:
        piece: steps that an unfinished episode gathers before they are sent. Rows at a seam are
            stored twice, so longer pieces save memory and shorter ones are learnt from sooner.
    """

    views: Views
    window: Window
    piece: int = 1

    @property
    def seam(self) -> int:
        """Rows that two neighbouring pieces both hold."""
        return self.window.behind(self.views) + self.window.ahead + 1 - self.window.stride

    def read(self, rows: Columns, items: Columns) -> Columns:
        batch = read(self.window, self.views, rows, items["anchor"], items["after"])
        return batch | {"state": items["state"]} if "state" in items else batch


class Table:
    """Holds the newest `capacity` steps. An item's key is its place in the order of arrival.

    Args:
        exponents: one for each kind of draw: mass is priority ** exponent. None draws uniformly,
            and a table with only such draws knows nothing of priorities.
    """

    def __init__(
        self, layout: Layout, capacity: int, exponents: tuple[float | None, ...], rng: np.random.Generator
    ) -> None:
        self.layout, self.capacity, self._rng = layout, capacity, rng
        self._rows = Ring(
            capacity + capacity * layout.seam // max(layout.piece, 4 * layout.seam) + layout.seam
        )
        self._items = Ring(-(-capacity // layout.window.stride))
        self._selectors: list[Selector] = [
            Uniform() if exponent is None else Prioritized(capacity, exponent) for exponent in exponents
        ]
        self._trees = [selector for selector in self._selectors if isinstance(selector, Prioritized)]
        self._highest: float | None = None
        self._counters = counters(prioritized=bool(self._trees))

    @property
    def steps(self) -> int:
        return int(self._counters["steps_added"] - self._counters["steps_evicted"])

    @property
    def keys(self) -> range:
        return range(self._items.first, self._items.end)

    def add(self, chunk: Chunk) -> None:
        """Store a chunk. Items without a priority get the highest one seen so far."""
        start = time.perf_counter()
        given = None if chunk.priorities is None else self._checked(chunk.priorities)
        self._counters["steps_added"] += chunk.steps
        # Of a chunk larger than the table, only the newest items are kept.
        skip = _covering(chunk.items["steps"], chunk.steps - self.capacity)
        self._counters["steps_evicted"] += int(chunk.items["steps"][:skip].sum())
        items = select(chunk.items, slice(skip, None))
        self._evict(self.steps if skip else self.steps - self.capacity)
        keys = np.arange(len(items["anchor"])) + self._items.end
        self._items.append(items | {"anchor": items["anchor"] + self._rows.end})
        self._rows.append(chunk.rows)
        for tree in self._trees:
            tree.set(keys, np.full(len(keys), self._highest or 1.0) if given is None else given[skip:])
        self._counters["add_seconds"] += time.perf_counter() - start

    def sample(self, counts: tuple[int, ...]) -> Sample:
        """Draw `counts[i]` items by the i-th rule. An empty table gives an empty sample."""
        start, live = time.perf_counter(), self.keys
        totals = tuple(selector.total(live) for selector in self._selectors)
        if not live or not any(counts):
            return Sample({}, np.zeros(0, np.int64), None, (0,) * len(counts), totals, len(live))
        drawn = [
            selector.draw(count, live, self._rng)
            for selector, count in zip(self._selectors, counts, strict=True)
        ]
        keys, masses = (np.concatenate(part) for part in zip(*drawn, strict=True))
        batch = self.layout.read(self._rows.columns, self._items_at(keys))
        self._counters["steps_sampled"] += int(np.count_nonzero(batch["n_step"]))
        self._counters["sample_seconds"] += time.perf_counter() - start
        return Sample(batch, keys, masses if self._trees else None, counts, totals, len(live))

    def update(self, keys: np.ndarray, priorities: np.ndarray, *, ours: bool = True) -> None:
        """Set priorities. Updates of evicted keys, or of keys not `ours`, are dropped and counted."""
        start = time.perf_counter()
        live = (keys >= self._items.first) & (keys < self._items.end) & ours
        applied = int(np.count_nonzero(live))
        if applied < len(keys):
            keys, priorities = keys[live], priorities[live]
        priorities = self._checked(priorities)
        for tree in self._trees:
            tree.set(keys, priorities)
        self._counters["priority_updates"] += applied
        self._counters["priority_updates_stale"] += len(live) - applied
        self._counters["priority_update_seconds"] += time.perf_counter() - start

    def episode(self, episode: int) -> tuple[np.ndarray, Columns]:
        """The keys of an episode's stored items, in order, and their single steps."""
        keys = np.arange(self._items.first, self._items.end)
        if len(keys):
            keys = keys[self._rows.take("episode", self._items.take("anchor", keys)) == episode]
        if not len(keys):
            raise KeyError(f"no step of episode {episode} is stored")
        items = self._items_at(keys)
        single = Layout(self.layout.views, Window(self.layout.window.gamma))
        return keys, single.read(self._rows.columns, items | {"after": np.ones_like(items["after"])})

    def stats(self) -> Stats:
        gauges = {"steps_stored": self.steps, "bytes": self._rows.live_bytes + self._items.live_bytes}
        if self._trees:
            gauges["priority_mass"] = self._trees[0].total(self.keys)
        return Stats(dict(self._counters), gauges)

    def _items_at(self, keys: np.ndarray) -> Columns:
        return {name: self._items.take(name, keys) for name in self._items.columns if name != "steps"}

    def _evict(self, steps: int) -> None:
        """Drop the oldest items, until `steps` steps are gone or none is left."""
        if steps <= 0 or not self.keys:
            return
        oldest = np.arange(self._items.first, min(self._items.first + steps, self._items.end))
        sizes = self._items.take("steps", oldest)
        count = min(_covering(sizes, steps), len(oldest))
        for tree in self._trees:
            tree.remove(oldest[:count])
        self._counters["steps_evicted"] += int(sizes[:count].sum())
        self._items.first += count
        if self.keys:
            anchor = int(self._items.take("anchor", np.array(self._items.first)))
            self._rows.first = max(self._rows.first, anchor - self.layout.window.behind(self.layout.views))
        else:
            self._rows.first = self._rows.end

    def _checked(self, priorities: np.ndarray) -> np.ndarray:
        priorities = priorities.astype(np.float64)
        if len(priorities):
            lowest, highest = priorities.min(), priorities.max()
            if not 0 <= lowest <= highest <= MAX_PRIORITY:  # False for NaN too.
                found = f"these run from {lowest} to {highest}"
                raise ValueError(f"priorities must be finite and not negative, as abs(td_error) is; {found}")
            self._highest = max(self._highest or MIN_PRIORITY, float(highest))
        return np.maximum(priorities, MIN_PRIORITY, out=priorities)


def counters(prioritized: bool) -> dict[str, float]:
    """A new table's counters."""
    names = ["steps_added", "steps_evicted", "steps_sampled", "add_seconds", "sample_seconds"]
    if prioritized:
        names += ["priority_updates", "priority_updates_stale", "priority_update_seconds"]
    return dict.fromkeys(names, 0)


def _covering(sizes: np.ndarray, amount: int) -> int:
    """How many of the first sizes it takes to reach `amount`."""
    return int(np.searchsorted(np.cumsum(sizes), amount)) + 1 if amount > 0 else 0
