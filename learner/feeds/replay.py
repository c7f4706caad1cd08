"""Brings blocks of batches from the shards, one block ahead, and takes priorities back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from apex_plumbing.links import Links
from apex_plumbing.schedule import Schedule
from learner.feeds.block import Allocate, Block, Source, merge
from learner.feeds.feed import Feed
from replay_service.data.origin import Origin
from replay_service.messages import Feedback, Sample
from replay_service.storage.importance import split


@dataclass(frozen=True)
class ReplayFeedSpec:
    """From each of `tables`, `batches` batches a call, with `parts[i]` items from the i-th kind of draw.

    `exponent` turns the present value of `beta` into the exponent of the importance weights.

    With a dataset there is one policy. `recorded[i]` of the `parts[i]` items then come from the dataset's
    table, which follows that of live steps, if there is one.
    """

    tables: int
    batches: int
    parts: tuple[int, ...]
    beta: float
    exponent: Callable[[float], float] = float
    recorded: tuple[int, ...] = ()

    def draws(self) -> np.ndarray:
        """[tables, kinds of draw]: the items that each of a shard's tables gives to a batch."""
        if not self.recorded:
            return np.tile(self.parts, (self.tables, 1))
        live = np.subtract(self.parts, self.recorded)
        return np.array([live, self.recorded] if live.any() else [self.recorded])

    def make(self, links: Links, seed: int, allocate: Allocate) -> "ReplayFeed":
        return ReplayFeed(links, self, np.random.default_rng(seed), allocate)


class ReplayFeed(Feed):
    """Every block takes from all shards that answer, in shares that follow the masses they last reported."""

    def __init__(
        self, links: Links, spec: ReplayFeedSpec, rng: np.random.Generator, allocate: Allocate = np.empty
    ) -> None:
        super().__init__()
        self._allocate = allocate
        self._links = links
        self._spec = spec
        self._rng = rng
        self._draws = spec.draws()
        tables = range(len(self._draws))
        # The tables of a group make one block.
        self._groups = [list(tables)] if spec.recorded else [[table] for table in tables]
        self._totals = np.zeros((len(links), *self._draws.shape))
        self._asked: list[int] = []
        self._exponent = spec.exponent(float(spec.beta))

    def schedule(self, env_steps: int) -> None:
        if isinstance(beta := self._spec.beta, Schedule):
            self._exponent = self._spec.exponent(beta.at(env_steps))

    def next(self, versions: Mapping[str, int], feedback: Mapping[Source, Feedback]) -> list[Block]:
        """The priorities in `feedback` are sent with the request for the block after this one."""
        self._links.renew()
        # It may take several tries: the first request only learns the masses, and a lost shard spoils one.
        for _ in range(4):
            replies: dict[int, list[Sample]] = self._links.receive(self._asked)
            for shard, samples in replies.items():
                self._totals[shard] = [sample.totals for sample in samples]
            timely = {shard: replies[shard] for shard in self._asked if shard in replies}
            self._request(feedback)
            feedback = {}
            blocks = [block for tables in self._groups if (block := self._block(tables, timely))]
            if blocks or not self._asked:
                return blocks
        return []

    def _block(self, tables: list[int], replies: Mapping[int, list[Sample]]) -> Block | None:
        """Within each kind of draw, every table has a part, with importance weights of its own."""
        spec = self._spec
        found = {
            Source(shard, table): _among(samples[table], place, len(tables))
            for place, table in enumerate(tables)
            for shard, samples in replies.items()
        }
        if sum(len(sample.keys) for sample in found.values()) != spec.batches * sum(spec.parts):
            return None
        parts = tuple(self._draws[tables].T.ravel().tolist())
        block = merge(found, parts, self._exponent, self._rng, self._allocate)
        for columns in block.columns.values() if spec.recorded else ():
            columns["recorded"] = Origin.RECORDED.is_in(columns["counted_as"])
        return replace(block, parts=spec.parts, one_step=self._one_step_block(found, parts))

    def _one_step_block(self, found: Mapping[Source, Sample], parts: tuple[int, ...]) -> Block | None:
        samples = {
            source: replace(sample.one_step, counts=sample.counts, totals=sample.totals)
            for source, sample in found.items()
            if sample.one_step
        }
        return merge(samples, parts, 0.0, self._rng, self._allocate) if samples else None

    def _request(self, feedback: Mapping[Source, Feedback]) -> None:
        self._asked = self._links.idle
        totals = self._totals[self._asked]
        counts = np.zeros(totals.shape, int)
        for table, kind in np.argwhere(totals.sum(axis=0) > 0):
            wanted = self._spec.batches * self._draws[table, kind]
            counts[:, table, kind] = split(wanted, totals[:, table, kind], self._rng)
        for shard, count in zip(self._asked, counts.tolist(), strict=True):
            riding = {source.table: update for source, update in feedback.items() if source.shard == shard}
            self._links.send(shard, "sample", list(map(tuple, count)), riding, self.with_one_step)


def _among(sample: Sample, place: int, tables: int) -> Sample:
    """The sample of one of several tables, with zeros for the other tables' parts of a batch."""
    if tables == 1:
        return sample
    own = np.arange(tables) == place
    counts = np.outer(sample.counts, own).ravel()
    return replace(sample, counts=tuple(counts), totals=tuple(np.outer(sample.totals, own).ravel()))
