"""Brings blocks of batches from the shards, one block ahead, and takes priorities back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from apex_plumbing.links import Links
from apex_plumbing.schedule import Schedule
from learner.feeds.block import Allocate, Block, merge
from learner.feeds.feed import Feed
from replay_service.messages import Feedback, Sample
from replay_service.storage.importance import split


@dataclass(frozen=True)
class FeedPlan:
    """From each of `tables`, `batches` batches a call, with `parts[i]` items from the i-th kind of draw.

    `exponent` gives that of the importance weights, from the present value of `beta`.
    """

    tables: int
    batches: int
    parts: tuple[int, ...]
    beta: float
    exponent: Callable[[float], float] = float


class ReplayFeed(Feed):
    """Every block takes from all shards that answer, in shares that follow the masses they last reported."""

    def __init__(
        self, links: Links, plan: FeedPlan, rng: np.random.Generator, allocate: Allocate = np.empty
    ) -> None:
        super().__init__()
        self._allocate = allocate
        self._links = links
        self._plan = plan
        self._rng = rng
        self._totals = np.zeros((len(links), plan.tables, len(plan.parts)))
        self._asked: list[int] = []
        self._exponent = plan.exponent(float(plan.beta))

    def schedule(self, env_steps: int) -> None:
        if isinstance(beta := self._plan.beta, Schedule):
            self._exponent = self._plan.exponent(beta.at(env_steps))

    def next(
        self, versions: Mapping[str, int], feedback: Mapping[int, Mapping[int, Feedback]]
    ) -> list[Block]:
        """The priorities ride on the request for the block after this one."""
        plan = self._plan
        self._links.renew()
        for _ in range(4):  # The first request only learns the masses, and a lost shard spoils another.
            replies: dict[int, list[Sample]] = self._links.receive(self._asked)
            for shard, samples in replies.items():
                self._totals[shard] = [sample.totals for sample in samples]
            timely = {shard: replies[shard] for shard in self._asked if shard in replies}
            self._request(feedback)
            blocks = []
            feedback = {}
            for table in range(plan.tables):
                found = {shard: samples[table] for shard, samples in timely.items()}
                if sum(len(sample.keys) for sample in found.values()) == plan.batches * sum(plan.parts):
                    blocks.append(merge(table, found, plan.parts, self._exponent, self._rng, self._allocate))
            if blocks or not self._asked:
                return blocks
        return []

    def _request(self, feedback: Mapping[int, Mapping[int, Feedback]]) -> None:
        self._asked = self._links.idle
        totals = self._totals[self._asked]
        counts = np.zeros(totals.shape, int)
        for table, kind in np.argwhere(totals.sum(axis=0) > 0):
            wanted = self._plan.batches * self._plan.parts[kind]
            counts[:, table, kind] = split(wanted, totals[:, table, kind], self._rng)
        for shard, count in zip(self._asked, counts.tolist(), strict=True):
            riding = {table: by_shard[shard] for table, by_shard in feedback.items() if shard in by_shard}
            self._links.send(shard, "sample", list(map(tuple, count)), riding)
