"""Brings blocks of batches from the shards, one block ahead, and takes priorities back."""

from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass

import numpy as np

from replay_service.importance import importance_weights, split
from replay_service.messages import Feedback, Handle, Sample, reply_of
from replay_service.spec import Columns


@dataclass(frozen=True)
class FeedPlan:
    """`batches` batches a call, each with `parts[i]` samples from the tables' i-th kind of draw."""

    batches: int
    parts: tuple[int, ...]
    beta: float
    deadline: float


@dataclass(frozen=True)
class Block:
    """Columns [batches, batch size, ...], and where each shard's samples went in them, flattened."""

    columns: Columns
    origins: list[tuple[np.ndarray, np.ndarray, int]]  # Places, keys, incarnation.
    prioritized: bool


class Feed:
    """Every block takes from all shards, in shares that follow the masses they last reported."""

    def __init__(self, shards: Sequence[Handle], plan: FeedPlan, rng: np.random.Generator) -> None:
        self._shards, self._plan, self._rng = shards, plan, rng
        self._calls: list[Future[Sample]] = []

    def next(self, done: Block | None = None, priorities: np.ndarray | None = None) -> Block:
        """Return the next block. The priorities of the one that is `done` ride on the next request."""
        if not self._calls:
            self._request(
                np.zeros((len(self._shards), len(self._plan.parts)), int), [None] * len(self._shards)
            )
            self._request(self._shares(self._replies()), [None] * len(self._shards))
        samples = self._replies()
        feedback: list[Feedback | None] = [None] * len(self._shards)
        if done is not None and priorities is not None:
            flat = priorities.ravel()
            feedback = [
                Feedback(keys, flat[places], incarnation) for places, keys, incarnation in done.origins
            ]
        self._request(self._shares(samples), feedback)
        return merge(samples, self._plan, self._rng)

    def _replies(self) -> list[Sample]:
        return [
            reply_of(call, f"shard {index}", self._plan.deadline) for index, call in enumerate(self._calls)
        ]

    def _shares(self, samples: list[Sample]) -> np.ndarray:
        totals = np.array([sample.totals for sample in samples])
        counts = [self._plan.batches * part for part in self._plan.parts]
        return np.stack(
            [split(count, masses, self._rng) for count, masses in zip(counts, totals.T, strict=True)], axis=1
        )

    def _request(self, counts: np.ndarray, feedback: list[Feedback | None]) -> None:
        self._calls = [
            shard.call("sample", tuple(count.tolist()), one)
            for shard, count, one in zip(self._shards, counts, feedback, strict=True)
        ]


def merge(samples: Sequence[Sample], plan: FeedPlan, rng: np.random.Generator) -> Block:
    """Shuffle the shards' samples into batches. This is also the copy out of shared memory."""
    shape = (plan.batches, sum(plan.parts))
    counts, totals = (
        np.array([sample.counts for sample in samples]),
        np.array([sample.totals for sample in samples]),
    )
    parts = np.split(np.arange(shape[0] * shape[1]).reshape(shape), np.cumsum(plan.parts)[:-1], axis=1)
    dealt = [
        np.split(rng.permutation(part.ravel()), np.cumsum(count)[:-1])
        for part, count in zip(parts, counts.T, strict=True)
    ]
    skew = (totals / totals.sum(axis=0)) / (np.maximum(counts, 1) / counts.sum(axis=0))

    columns: Columns = {}
    origins = []
    for shard, sample in enumerate(samples):
        places = np.concatenate([part[shard] for part in dealt])
        origins.append((places, sample.keys, sample.incarnation))
        found = sample.batch
        if sample.masses is not None:
            found = found | {"mass": sample.masses, "skew": np.repeat(skew[shard], counts[shard])}
        for name, values in found.items():
            if name not in columns:
                columns[name] = np.empty((shape[0] * shape[1], *values.shape[1:]), values.dtype)
            columns[name][places] = values
    columns = {name: values.reshape(shape + values.shape[1:]) for name, values in columns.items()}

    prioritized = "mass" in columns
    columns["weight"] = np.ones(shape, np.float32)
    if prioritized:
        cuts = np.cumsum(plan.parts)[:-1]
        masses, skews = (np.split(columns.pop(name), cuts, axis=1) for name in ("mass", "skew"))
        columns["weight"] = np.hstack(
            [importance_weights(mass, plan.beta, one) for mass, one in zip(masses, skews, strict=True)]
        )
    return Block(columns, origins, prioritized)
