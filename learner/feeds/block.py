"""Several batches, merged from what the shards sent."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from replay_service.data import codec
from replay_service.data.frames import inputs_of
from replay_service.data.seen_rewards import SeenRewards, over_shards
from replay_service.data.spec import Columns
from replay_service.messages import Feedback, Sample
from replay_service.storage.importance import importance_weights

Allocate = Callable[[tuple[int, ...], Any], np.ndarray]  # As `np.empty(shape, dtype)`.


class Source(NamedTuple):
    """Where some samples were drawn."""

    shard: int
    table: int


@dataclass(frozen=True)
class Block:
    """Each batch has the same number of items.

    Attributes:
        columns: by policy, [batches, items * slots, ...].
        weight: [batches, items], the importance weights.
        origins: for each source, its items' places in the flattened `weight`, their keys, and the serial
            number of the shard.
        parts: how many items of a batch, in order, come from each kind of draw.
        frames: by policy and image, the frames of all batches, which may be compressed. Such an image's
            `columns` hold the numbers of their frames.
        rewards: by policy and column, what the shards have seen of the rewards and of each cost.
        one_step: as many other items with returns of one step, for deep exploration.
    """

    columns: dict[str, Columns]
    weight: np.ndarray
    prioritized: bool = False
    origins: dict[Source, tuple[np.ndarray, np.ndarray, int]] = field(default_factory=dict)
    parts: tuple[int, ...] = ()
    frames: dict[str, Columns] = field(default_factory=dict)
    rewards: dict[str, dict[str, SeenRewards]] = field(default_factory=dict)
    one_step: "Block | None" = None

    def feedback(self, priorities: np.ndarray) -> dict[Source, Feedback]:
        """By source, its part of the `priorities` [batches, items]."""
        flat = priorities.ravel()
        return {
            source: Feedback(keys, flat[places], serial)
            for source, (places, keys, serial) in self.origins.items()
        }


def merge(
    samples: Mapping[Source, Sample],
    parts: tuple[int, ...],
    beta: float,
    rng: np.random.Generator,
    allocate: Allocate = np.empty,
) -> Block:
    """Shuffle the shards' samples into batches. This is also the copy out of shared memory.

    Args:
        parts: how many items of a batch come from each kind of draw.
        allocate: gives the block's memory, which a GPU's learner wants pinned.
    """
    counts = np.array([sample.counts for sample in samples.values()])
    totals = np.array([sample.totals for sample in samples.values()])
    items = int(counts.sum())
    cuts = np.cumsum(parts)[:-1]
    shape = (items // sum(parts), sum(parts))
    shuffled = [
        np.split(rng.permutation(part.ravel()), np.cumsum(count)[:-1])
        for part, count in zip(np.split(np.arange(items).reshape(shape), cuts, axis=1), counts.T, strict=True)
    ]
    skews = (totals / totals.sum(axis=0)) / (np.maximum(counts, 1) / counts.sum(axis=0))

    columns: dict[str, Columns] = {}
    frames: dict[str, dict[str, list[np.ndarray]]] = {}
    origins = {}
    mass = np.empty(items)
    skew = np.empty(items)
    for index, (source, sample) in enumerate(samples.items()):
        places = np.concatenate([part[index] for part in shuffled])
        if sample.masses is not None:
            origins[source] = (places, sample.keys, sample.serial)
            mass[places] = sample.masses
            skew[places] = np.repeat(skews[index], counts[index])
        for policy, batch in sample.batches.items():
            merged = columns.setdefault(policy, {})
            renumbered = _add_frames(frames.setdefault(policy, {}), batch, sample.frames.get(policy, {}))
            for name, values in renumbered.items():
                by_item = values.reshape(len(places), -1, *values.shape[1:])
                if name not in merged:
                    merged[name] = allocate((items, *by_item.shape[1:]), values.dtype)
                merged[name][places] = by_item
    for merged in columns.values():
        merged |= {name: values.reshape(shape[0], -1, *values.shape[2:]) for name, values in merged.items()}

    weight = np.ones(shape, np.float32)
    if origins:
        kinds = zip(*(np.split(values.reshape(shape), cuts, axis=1) for values in (mass, skew)), strict=True)
        weight = np.hstack([importance_weights(masses, beta, skewed) for masses, skewed in kinds])
    joined = {
        policy: {name: _joined(of_samples, allocate) for name, of_samples in images.items()}
        for policy, images in frames.items()
    }
    rewards = {
        policy: over_shards(sample.rewards.get(policy, {}) for sample in samples.values())
        for policy in columns
    }
    return Block(columns, weight, bool(origins), origins, parts, joined, rewards)


def _add_frames(gathered: dict[str, list[np.ndarray]], batch: Columns, frames: Columns) -> Columns:
    """Put a sample's frames after those of earlier samples. Return its batch, with their numbers there."""
    renumbered = dict(batch)
    for name, own in frames.items():
        earlier = gathered.setdefault(name, [])
        for column in inputs_of(name, batch):
            renumbered[column] = batch[column] + sum(map(len, earlier))
        earlier.append(own)
    return renumbered


def _joined(frames: list[np.ndarray], allocate: Allocate) -> np.ndarray:
    first = frames[0]
    if codec.is_compressed(first):
        return np.concatenate(frames)
    return np.concatenate(frames, out=allocate((sum(map(len, frames)), *first.shape[1:]), first.dtype))
