"""Rows, the items anchored in them, and the selectors that draw those items."""

import time

import numpy as np

from replay_service.messages import Chunk, Sample, Stats
from replay_service.priorities import screened
from replay_service.ring import Ring, take
from replay_service.selectors import Prioritized, Selector, Uniform
from replay_service.spec import Columns, select
from replay_service.window import Layout, Window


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
        self._rows = Ring(int(capacity * layout.rows_per_step) + layout.seam)
        self._items = Ring(-(-capacity // layout.window.stride))
        self._selectors: list[Selector] = [
            Uniform() if exponent is None else Prioritized(capacity, exponent) for exponent in exponents
        ]
        self._trees = [selector for selector in self._selectors if isinstance(selector, Prioritized)]
        self._highest = 0.0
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
        priorities = chunk.priorities
        if self._trees:
            every = np.arange(len(chunk.items["steps"]))
            given = np.full(len(every), self._highest or 1.0) if priorities is None else priorities
            _, priorities = self._screened(every, given, range(len(every)))
        self._counters["steps_added"] += chunk.steps
        # Of a chunk larger than the table, only the newest items are kept.
        skip = _covering(chunk.items["steps"], chunk.steps - self.capacity)
        self._counters["steps_evicted"] += int(chunk.items["steps"][:skip].sum())
        items = select(chunk.items, slice(skip, None))
        self._evict(self.steps if skip else self.steps - self.capacity)
        keys = np.arange(len(items["anchor"])) + self._items.end
        self._items.append(items | {"anchor": items["anchor"] + self._rows.end})
        self._rows.append(chunk.rows)
        if priorities is not None:
            self._set(keys, priorities[skip:])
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
        keys, masses = drawn[0] if len(drawn) == 1 else map(np.concatenate, zip(*drawn, strict=True))
        batch = self.layout.read(self._rows.columns, self._items_at(keys))
        self._counters["steps_sampled"] += int(np.count_nonzero(batch["n_step"]))
        self._counters["sample_seconds"] += time.perf_counter() - start
        return Sample(batch, keys, masses if self._trees else None, counts, totals, len(live))

    def update(self, keys: np.ndarray, priorities: np.ndarray, *, ours: bool = True) -> None:
        """Set priorities. Updates of evicted keys, or of keys not `ours`, are dropped and counted."""
        start = time.perf_counter()
        live, priorities = self._screened(keys, priorities, self.keys if ours else range(0))
        self._set(live, priorities)
        self._counters["priority_updates"] += len(live)
        self._counters["priority_updates_stale"] += len(keys) - len(live)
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
        gauges: dict[str, float] = {
            "steps_stored": self.steps,
            "bytes": self._rows.live_bytes + self._items.live_bytes,
        }
        if self._trees:
            gauges["priority_mass"] = self._trees[0].total(self.keys)
        return Stats(dict(self._counters), gauges)

    def _items_at(self, keys: np.ndarray) -> Columns:
        at = keys - (self._items.lap + self._items.size)  # Those below zero count from the end.
        items = {name: take(column, at) for name, column in self._items.columns.items() if name != "steps"}
        items["anchor"] -= self._rows.lap
        return items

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
            self._rows.first = max(self._rows.first, anchor - self.layout.behind)
        else:
            self._rows.first = self._rows.end

    def _screened(
        self, keys: np.ndarray, priorities: np.ndarray, live: range
    ) -> tuple[np.ndarray, np.ndarray]:
        # One set of writable types, so that the check is compiled once.
        keys, priorities, highest = screened(keys.astype(np.int64), priorities.astype(np.float64), live)
        self._highest = max(self._highest, highest)
        return keys, priorities

    def _set(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        for tree in self._trees:
            tree.set(keys, priorities)


def counters(prioritized: bool) -> dict[str, float]:
    """A new table's counters."""
    names = ["steps_added", "steps_evicted", "steps_sampled", "add_seconds", "sample_seconds"]
    if prioritized:
        names += ["priority_updates", "priority_updates_stale", "priority_update_seconds"]
    return dict.fromkeys(names, 0)


def _covering(sizes: np.ndarray, amount: int) -> int:
    """How many of the first sizes it takes to reach `amount`."""
    return int(np.searchsorted(np.cumsum(sizes), amount)) + 1 if amount > 0 else 0
