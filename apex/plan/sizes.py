"""Decides each `auto` size, from the machines and from the bytes that a step takes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from actors.hindsight.relabeller import Hindsight
from actors.recording.recorder import chunk_steps
from actors.settings import MOST_WORKERS
from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex.plan import learner_sizes, machine
from apex.plan.machine import Capacity
from apex.plan.memory import Data, Memory
from apex_plumbing.sections import ConfigError
from learner.policy import Policy
from replay_service.data import codec
from replay_service.data.layout import Layout
from replay_service.data.roster import Roster
from replay_service.data.rows import blank_rows

MESSAGE_BYTES = 8 * 2**20  # A request's worth, above which copying outweighs the call.
_LARGE_ROW = 1024  # Bytes, from which seams are worth keeping rare.
_UNSENT_BYTES = 192 * 2**20  # The rows that a worker's unfinished episodes may gather between them.
_STRETCH = (50, 1000)  # The least and the most steps of an episode that hindsight draws goals from.
_ITEM = 34  # Bytes: an anchor, and its share of a tree.
_EPISODE_COPIES = 3  # Of a dataset's episode: as it was read, as rows, and the one before it.
WARMUP_SECONDS = 10.0  # That `auto` gives the workers for it.
_COLD_SECONDS = 0.005  # Of the check's step, which is also the network's first pass.
_FLOAT = 4  # Bytes.
_POINTER = 8  # Bytes.
_LEAST_IMAGE_SHARE = 1 / 6  # Of their size, so much must fit for compressed images. Seaquest's take a ninth.


def row_bytes(layout: Layout) -> int:
    return sum(column.nbytes for column in blank_rows(layout.views, 1).values())


def _stored_row_bytes(layout: Layout, image_share: float) -> float:
    """Compressed images count for `image_share` of the most that they can take."""
    images = layout.views.spec.images.values() if layout.compressed else ()
    return row_bytes(layout) + sum(
        _POINTER + image_share * codec.most_bytes(leaf) - leaf.nbytes for leaf in images
    )


class Sizes:
    """A table holds one policy's steps, or under synchronized sampling those of all.

    Attributes:
        image_share: the memory that compressed images get, as a share of the most that they could take.

    Raises:
        ConfigError: the run does not fit in the CPUs or in the memory.
    """

    def __init__(
        self,
        config: Config,
        roster: Roster,
        policies: Mapping[str, Policy],
        local: bool,
        cluster: Capacity | None,
        hindsight_share: float,
        dataset: Dataset | None,
    ) -> None:
        self._config = config
        self._local = local
        self._cluster = cluster
        self._window = config.algo.window()
        if config.algo.reward_clip is not None:  # Otherwise the algorithm's own stands.
            self._window = replace(self._window, reward_clip=config.algo.reward_clip)
        self._flow = config.flow
        self._table_steps = self._flow.table_steps(roster)
        self._busy_workers = self._flow.busy_workers(roster)
        self._acting = roster.acting_at_once
        self._shares = {name: len(agents) / len(roster.names) for name, agents in roster.agents.items()}

        synchronized = config.replay.sampling == "synchronized"
        uncut = {
            name: Layout(
                policy.views,
                self._window,
                agents=roster.agents[name],
                synchronized=synchronized,
                state_size=policy.state_size,
                compressed=config.replay.compress,
            )
            for name, policy in policies.items()
        }
        # The rows that one step of all a worker's environments makes.
        self._turn_bytes = config.actors.envs * sum(
            (row_bytes(layout) + _FLOAT * layout.state_size) * self._acting[name]
            for name, layout in uncut.items()
        )
        self._sent_bytes = round(self._turn_bytes / (1 - hindsight_share))  # With their relabelled copies.
        stretch = int(np.clip(_UNSENT_BYTES // self._sent_bytes, *_STRETCH))
        self.hindsight = Hindsight(hindsight_share, stretch) if hindsight_share else None
        self._layouts = {name: self._with_piece_length(layout) for name, layout in uncut.items()}
        apart = tuple({name: layout} for name, layout in self._layouts.items())
        self.tables = (self._layouts,) if synchronized else apart

        self.image_share = _LEAST_IMAGE_SHARE
        self._memory = Memory(config, self._data(policies, dataset), local, cluster)
        self.workers = self._workers()
        self._shards = self._shards_for(self.workers)
        self._capacity = self._least_capacity(self._shards)
        if config.replay.capacity == "auto" and self._table_steps is None:
            auto = min(self._memory.auto_capacity(self.workers, self._shards), 1_000_000)
            self._capacity = max(self._capacity, auto)
        self._memory.check(self.workers, self._shards, self._capacity)
        self.image_share = self._affordable_image_share()
        self._memory = Memory(config, self._data(policies, dataset), local, cluster)
        self.most_workers = self._most_workers(self._shards, self._capacity) if self.workers else 0

    def memory(self) -> int:
        return self._memory.total(self.workers, self._shards, self._capacity)

    def first_workers(self, step_seconds: float) -> int:
        """Under a ratio, `auto` starts with those that fill the warm-up soon, by the check's one step."""
        config = self._config
        if config.actors.count != "auto" or self._flow.ratio is None:
            return self.workers
        seconds = config.replay.warmup * (step_seconds - _COLD_SECONDS) / config.actors.threads
        return int(np.clip(math.ceil(seconds / WARMUP_SECONDS), 1, self.workers))

    def largest_request(self) -> int:
        affordable = max(1, min(256, MESSAGE_BYTES // self._sent_bytes))
        return self._config.actors.envs * self._flow.request_turns(affordable)

    def chunk_steps(self) -> int:
        """Chunks are kept small so that eviction follows time. Where nothing is kept, a request is one."""
        if self._table_steps is not None:
            return 2**40
        return chunk_steps(min(map(min, self.capacities())), self._config.actors.envs)

    def capacities(self) -> tuple[tuple[int, ...], ...]:
        """Live steps in each table of each shard. Policies share them by their number of agents."""
        shards = self._shards
        if self._table_steps == 0:
            return ((),) * shards
        if self._table_steps:
            return ((self._table_steps,) * len(self.tables),) * shards
        shares = [sum(self._shares[name] for name in table) for table in self.tables]
        items = [self._window.stride * sum(part.slots for part in table.values()) for table in self.tables]
        if self._capacity < (least := math.ceil(shards * max(np.divide(items, shares)))):
            raise ConfigError(f"replay.capacity should be at least {least}, one sample for each shard")
        totals = np.diff(np.round(np.cumsum(shares) * self._capacity), prepend=0).astype(int).tolist()
        return tuple(
            tuple(total // shards + (shard < total % shards) for total in totals) for shard in range(shards)
        )

    def _workers(self) -> int:
        config = self._config
        cluster = self._cluster
        cores = sum(map(int, cluster.cpus)) if cluster else machine.cores()
        auto = 1 if self._local else max(cores - 2, 1) if cluster else min(max(cores - 2, 1), 8)
        auto = int(min(auto, self._busy_workers))
        shards = self._shards_for(1)
        most = self._most_workers(shards, self._least_capacity(shards))
        workers = _or(config.actors.count, max(min(auto, most), 1))
        if cluster and workers > cores and not cluster.autoscaled:
            raise ConfigError(
                f"actors.count={workers} needs a CPU a worker, and the cluster has {cores} CPUs: "
                f"add nodes with {workers - cores} more, or lower it"
            )
        if workers > most > 0:  # If not even one fits, something else is too large.
            raise ConfigError(f"actors.count={workers} is above {most}, the most that fit in memory here")
        return workers

    def _most_workers(self, shards: int, capacity: int) -> int:
        if self._cluster:  # Those that have no room wait for a node.
            return MOST_WORKERS
        return min(self._memory.most_workers(shards, capacity), MOST_WORKERS)

    def _shards_for(self, workers: int) -> int:
        return _or(self._config.replay.shards, 1 + workers // 32)

    def _least_capacity(self, shards: int) -> int:
        """Steps over all shards: what was asked for, or what learning needs."""
        if self._table_steps:
            return self._table_steps * len(self.tables) * shards
        return _or(self._config.replay.capacity, self._config.replay.warmup)

    def _affordable_image_share(self) -> float:
        """How well images compress is not known beforehand, so they get what memory can be spared."""
        least = self._step_bytes(_LEAST_IMAGE_SHARE)
        most = self._step_bytes(1)
        needed = most * self._capacity
        if self._config.replay.capacity == "auto":
            spared = least * self._memory.auto_capacity(self.workers, self._shards)
        else:
            free = least * self._memory.most_steps(self.workers, self._shards)
            spared = free if needed <= free else free / 2  # The other half is for workers that join.
        if least == most or needed <= spared:
            return 1.0
        return float(np.interp(spared / self._capacity, [least, most], [_LEAST_IMAGE_SHARE, 1]))

    def _step_bytes(self, image_share: float) -> float:
        return sum(
            self._shares[name]
            * (
                _stored_row_bytes(layout, image_share) * layout.rows_per_step
                + (_ITEM + _FLOAT * layout.state_size) / self._window.stride
            )
            for name, layout in self._layouts.items()
        )

    def _with_piece_length(self, layout: Layout) -> Layout:
        """Long pieces make seams rare, but every environment of a worker gathers one at the same time."""
        if not self._flow.keeps_steps:
            return layout
        wanted = layout.seam * (20 if row_bytes(layout) >= _LARGE_ROW else 2)
        affordable = max(_UNSENT_BYTES // self._turn_bytes - layout.seam, layout.seam)
        return replace(layout, piece=min(wanted, affordable), short_pieces=affordable < wanted)

    def _data(self, policies: Mapping[str, Policy], dataset: Dataset | None) -> Data:
        config = self._config
        window = self._window
        layouts = self._layouts.values()
        unsent_turns = max(layout.piece + layout.seam + window.stride for layout in layouts)
        request_turns = self.largest_request() // config.actors.envs
        stretch = self.hindsight.stretch if self.hindsight else 0
        batches = learner_sizes.block_batches(config, self.tables)
        rows = config.learner.batch_size * (window.burn_in + window.steps + 1)
        inputs = sum(part.slots * values.size for part in layouts for values in part.views.blank(1).values())
        widths = sum(part.slots * (sum(config.algo.hidden) + 4 * part.state_size) for part in layouts)
        row = max(map(row_bytes, layouts))
        has_frames = any(layout.framed for layout in layouts)
        return Data(
            step=self._step_bytes(self.image_share),
            log=self._turn_bytes * (unsent_turns - 1) + self._sent_bytes * (request_turns + stretch),
            acting=_FLOAT * 3 * (inputs + widths) * max(self._acting.values()),
            block=batches * learner_sizes.sample_bytes(config, self.tables),
            stacked=batches * learner_sizes.batch_bytes(config, self.tables) if has_frames else 0,
            # Encoding holds a block's inputs twice. Activations have gradients, and a convolution's
            # are about as large as its inputs.
            computed=_FLOAT * rows * (2 * batches * inputs + 2 * (inputs + widths)),
            weights=sum(part.nbytes for policy in policies.values() for part in policy.parameters()),
            # None of a dataset may be dropped, so it must fit however badly it compresses.
            recorded=int(dataset.steps * self._step_bytes(1) + dataset.episodes * row) if dataset else 0,
            reading=_EPISODE_COPIES * row * dataset.steps // dataset.episodes if dataset else 0,
        )


def _or(size: int | Literal["auto"], auto: int) -> int:
    return auto if size == "auto" else size
