"""Brings an on-policy algorithm each step once, oldest first."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from apex_plumbing.links import Links
from learner.feeds.block import Allocate, Block, Source
from learner.feeds.feed import Feed
from replay_service.data.costs import COST, is_greedy
from replay_service.data.seen_rewards import SeenRewards, over_shards
from replay_service.data.spec import Columns, select
from replay_service.messages import Feedback, Sample

_ALL = 2**40


class QueueFeedSpec(NamedTuple):
    """Each of the `policies` gets batches of `batch` steps, of which none is over `max_lag` updates old."""

    policies: Sequence[str]
    batch: int
    max_lag: int

    def make(self, links: Links, seed: int, allocate: Allocate) -> "QueueFeed":
        return QueueFeed(links, self, allocate)


class QueueFeed(Feed):
    """Empties the shards' queues into a pool for each policy, whose size the pacer bounds.

    A batch is a stream of single steps, so the ends of episodes and of chunks need no padding.
    """

    is_fresh = True

    def __init__(self, links: Links, spec: QueueFeedSpec, allocate: Allocate = np.empty) -> None:
        super().__init__()
        self._allocate = allocate
        self._links = links
        self._batch = spec.batch
        self._max_lag = spec.max_lag
        self._pools: dict[str, list[Columns]] = {policy: [] for policy in spec.policies}
        self._rewards: dict[str, dict[int, dict[str, SeenRewards]]] = {policy: {} for policy in spec.policies}
        self._asked: list[int] = []
        self._dropped = Counter[str]()

    def next(self, versions: Mapping[str, int], feedback: Mapping[Source, Feedback]) -> list[Block]:
        self._links.renew()
        self._receive(versions)
        if min(self.queued.values()) < self._batch:
            self._request()
            self._receive(versions)
        self._request()
        full = [policy for policy in self._pools if self.queued[policy] >= self._batch]
        weight = np.ones((1, self._batch), np.float32)
        rewards = {policy: over_shards(self._rewards[policy].values()) for policy in full}
        return [Block({policy: self._oldest(policy)}, weight, rewards=rewards) for policy in full]

    def take_dropped(self) -> Counter[str]:
        return Counter({policy: self._dropped.pop(policy, 0) for policy in self._pools})

    def _oldest(self, policy: str) -> Columns:
        parts = self._pools[policy]
        pool = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        order = np.argsort(pool["version"], kind="stable")  # A rollout has one version, so it stays whole.
        oldest = order[: self._batch]
        self._pools[policy] = [select(pool, order[self._batch :])]
        # A slow environment's rollout comes in pieces. This joins them, so that their traces go on.
        batch = select(pool, oldest[np.lexsort([pool[name][oldest] for name in ("tick", "lane", "episode")])])
        self.queued[policy] -= self._batch
        same_agent = (np.diff(batch["episode"]) == 0) & (np.diff(batch["lane"]) == 0)
        goes_on = (np.diff(batch["step"]) == 1) & ~(batch["terminated"] | batch["truncated"])[:-1]
        batch["continues"] = np.append(same_agent & goes_on, False)
        return {
            name: np.stack([values], out=self._allocate((1, *values.shape), values.dtype))
            for name, values in batch.items()
        }

    def _request(self) -> None:
        self._asked = self._links.idle
        for shard in self._asked:
            self._links.send(shard, "sample", [(_ALL,)] * len(self._pools), {})

    def _receive(self, versions: Mapping[str, int]) -> None:
        replies: dict[int, list[Sample]] = self._links.receive(self._asked)
        for table, (policy, pool) in enumerate(self._pools.items()):
            pool += [samples[table].stacked(policy) for samples in replies.values() if samples[table].batches]
            self._rewards[policy] |= {
                shard: samples[table].rewards[policy] for shard, samples in replies.items()
            }
            for place, part in enumerate(pool):
                off_policy = part["version"] < versions[policy] - self._max_lag
                if any(name.startswith(COST) for name in part):
                    off_policy |= is_greedy(part["episode"])
                if off_policy.any():
                    pool[place] = select(part, ~off_policy)
                    self._dropped[policy] += int(off_policy.sum())
            pool[:] = [part for part in pool if len(part["step"])]
            self.queued[policy] = sum(len(part["step"]) for part in pool)
