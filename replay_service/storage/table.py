"""Items, the stores that hold their rows, and the selectors that draw them."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from replay_service.data.layout import Layout
from replay_service.data.window import Rule
from replay_service.messages import Chunk, Sample
from replay_service.stats.series import Series, Stats
from replay_service.storage.priorities import checked, screened
from replay_service.storage.selectors import Fifo, Prioritized, make_selector
from replay_service.storage.store import Store


class Table:
    """Holds the newest `capacity` steps. An item's key is its place in the order of arrival.

    Args:
        layouts: one for each policy whose agents an item holds.
        rules: one for each kind of draw. A table without a prioritized one knows nothing of priorities.
        image_share: the memory that compressed images may take, as a share of what noise would. If they
            need more, the table holds fewer steps.
    """

    def __init__(
        self,
        layouts: Mapping[str, Layout],
        capacity: int,
        rules: tuple[Rule, ...],
        rng: np.random.Generator,
        image_share: float = 1.0,
    ) -> None:
        slots = sum(layout.slots for layout in layouts.values())
        self.stores = {
            policy: Store(policy, layout, -(-capacity * layout.slots // slots), image_share)
            for policy, layout in layouts.items()
        }
        self.capacity = capacity
        self.steps = 0
        self.keys = range(0)
        self._rng = rng
        self._selectors = [make_selector(rule, capacity) for rule in rules]
        self._trees = [selector for selector in self._selectors if isinstance(selector, Prioritized)]
        self._highest = 0.0
        self._seconds = dict.fromkeys(["add", "sample", *(["priority_update"] if self._trees else [])], 0.0)
        self._updates = self._stale = 0
        self._crowded_out = 0  # The steps that were dropped to make room for images.

    def add(self, chunk: Chunk) -> None:
        """Store a chunk. Items without a priority get the highest one seen so far."""
        start = time.perf_counter()
        priorities = None
        if self._trees and chunk.priorities is not None:
            priorities = checked(chunk.priorities)
            self._highest = max(self._highest, float(priorities.max()))
        self._evict(self.steps + chunk.steps - self.capacity)
        for policy, store in self.stores.items():
            store.append(chunk.pieces[policy])
        self.steps = self.steps + chunk.steps
        self.keys = range(self.keys.start, self.keys.stop + chunk.items)
        self._evict(self.steps - self.capacity)  # Of a chunk larger than the table, the newest items stay.
        self._fit_images()
        if self._trees and (keys := self.keys[-chunk.items :]):
            self._highest = self._highest or 1.0
            new = np.full(len(keys), self._highest) if priorities is None else priorities[-len(keys) :]
            self._set(np.arange(keys.start, keys.stop), new)
        self._seconds["add"] += time.perf_counter() - start

    def sample(self, counts: tuple[int, ...], with_one_step: bool = False) -> Sample:
        """Draw `counts[i]` items by the i-th rule. An empty table gives an empty sample."""
        start = time.perf_counter()
        live = self.keys
        totals = tuple(selector.total(live) for selector in self._selectors)
        rewards = {policy: {"reward": store.rewards} | store.costs for policy, store in self.stores.items()}
        if not live or not any(counts):
            return Sample({}, np.zeros(0, np.int64), None, (0,) * len(counts), totals, rewards=rewards)
        drawn = [
            selector.draw(count, live, self._rng)
            for selector, count in zip(self._selectors, counts, strict=True)
        ]
        keys, masses = drawn[0] if len(drawn) == 1 else map(np.concatenate, zip(*drawn, strict=True))
        age = live.stop - 1 - keys
        batches = {}
        frames = {}
        for policy, store in self.stores.items():
            batches[policy], frames[policy] = store.draw(keys, age)
        if isinstance(self._selectors[0], Fifo):
            counts = (len(keys),)
            self._drop(keys, self._sizes(keys))
        sample = Sample(
            batches, keys, masses if self._trees else None, counts, totals, frames=frames, rewards=rewards
        )
        if with_one_step:
            sample = replace(sample, one_step=self._for_deep_exploration(sample))
        self._seconds["sample"] += time.perf_counter() - start
        return sample

    def update(self, keys: np.ndarray, priorities: np.ndarray, *, ours: bool = True) -> None:
        """Set priorities. Updates of evicted keys, or of keys not `ours`, are dropped and counted."""
        start = time.perf_counter()
        live, priorities, highest = screened(keys, priorities, self.keys if ours else range(0))
        self._set(live, priorities)
        self._highest = max(self._highest, highest)
        self._updates += len(live)
        self._stale += len(keys) - len(live)
        self._seconds["priority_update"] += time.perf_counter() - start

    def export(self, keys: range) -> Chunk | None:
        """Those of `keys` that are still live, as a chunk that any table of this layout can add."""
        live = np.arange(max(keys.start, self.keys.start), min(keys.stop, self.keys.stop))
        if not len(live):
            return None
        priorities = self._trees[0].priorities(live) if self._trees else None
        return Chunk(
            {policy: store.piece(live) for policy, store in self.stores.items()}, len(live), priorities
        )

    def report(self, stats: Stats) -> None:
        """Policies that share items each report the items' figures, and an equal part of the time."""
        for policy, store in self.stores.items():
            store.ledger.report(stats)
            found = {
                f"{name}_seconds_total": spent / len(self.stores) for name, spent in self._seconds.items()
            }
            found["bytes"] = store.live_bytes
            found["largest_reward"] = max(map(abs, store.rewards.lowest + store.rewards.highest), default=0)
            found["steps_crowded_out_total"] = self._crowded_out / len(self.stores)
            if self._trees:
                found["priority_updates_total"] = self._updates
                found["priority_updates_stale_total"] = self._stale
                found["priority_mass"] = self._trees[0].total(self.keys)
            stats |= {Series(f"replay_{name}", policy): value for name, value in found.items()}

    def _for_deep_exploration(self, sample: Sample) -> Sample:
        """As many other items, with returns of one step. Half of them are among the newest quarter.

        The steps at the edge of the known matter most. They are new, and priorities pass them over.
        """
        ages = len(self.keys) * np.square(self._rng.random(len(sample.keys)))
        keys = self.keys.stop - 1 - ages.astype(np.int64)
        batches = {}
        frames = {}
        for policy, store in self.stores.items():
            batches[policy], frames[policy] = store.read_one_step(keys)
        return replace(sample, batches=batches, keys=keys, frames=frames, masses=None)

    def _evict(self, steps: int) -> None:
        """Drop the oldest items, until `steps` steps are gone or none is left."""
        if steps > 0 and self.keys:
            oldest = np.arange(self.keys.start, min(self.keys.start + steps, self.keys.stop))
            sizes = self._sizes(oldest)
            count = int(np.searchsorted(np.cumsum(sizes), steps)) + 1
            self._drop(oldest[:count], sizes[:count])

    def _fit_images(self) -> None:
        """Drop the oldest items, until the compressed images are within their memory."""
        before = self.steps
        for store in self.stores.values():
            images = store.images
            while images.nbytes > images.limit and self.keys:
                # Drop only half of the estimate at a time, since the oldest images may be the larger ones.
                self._evict(math.ceil(self.steps * (1 - images.limit / images.nbytes) / 2))
        self._crowded_out += before - self.steps

    def _sizes(self, keys: np.ndarray) -> np.ndarray:
        return np.sum([store.steps(keys) for store in self.stores.values()], axis=0)

    def _drop(self, oldest: np.ndarray, sizes: np.ndarray) -> None:
        for tree in self._trees:
            tree.remove(oldest)
        for store in self.stores.values():
            store.drop(oldest)
        self.steps = self.steps - int(sizes.sum())
        self.keys = self.keys[len(oldest) :]

    def _set(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        for tree in self._trees:
            tree.set(keys, priorities)
