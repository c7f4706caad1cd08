"""Decides each `auto` size, from the machines and from the bytes that a step takes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from actors.recorder import chunk_steps
from apex.cluster.capacity import Capacity
from apex.config.schema import Config
from apex.run import machine
from learner.policy import Policy
from replay_service.roster import Roster
from replay_service.rows import blank_rows
from replay_service.settings import ConfigError
from replay_service.window import Layout

MESSAGE_BYTES = 8 * 2**20  # A permit's worth, above which copying outweighs the call.
_LARGE_ROW = 1024  # Bytes, from which seams are worth keeping rare.
_ITEM = 34  # Bytes: an anchor, and its share of a tree.
_WORKER_BYTES = 250 * 2**20  # The least that a process with torch takes.
_MOST_WORKERS = 10_000


def row_bytes(layout: Layout) -> int:
    return sum(column.nbytes for column in blank_rows(layout.views, 1).values())


class Sizes:
    """A table holds one policy's steps, or under synchronized sampling those of all."""

    def __init__(
        self,
        config: Config,
        roster: Roster,
        policies: Mapping[str, Policy],
        local: bool,
        cluster: Capacity | None,
    ) -> None:
        self._config, self._local, self._cluster = config, local, cluster
        self._window = config.algo.window()
        if config.algo.reward_clip is not None:  # Otherwise the algorithm's own stands.
            self._window = replace(self._window, reward_clip=config.algo.reward_clip)
        self._on_policy, self._acting = config.algo.on_policy(), roster.acting_at_once
        self._cores = sum(map(int, cluster.cpus)) if cluster else machine.cores()
        self._memory = (cluster and cluster.memory) or (machine.memory(),)
        self.most_workers = _MOST_WORKERS if cluster or local else self._memory[0] // _WORKER_BYTES
        self.workers = self._workers()

        synchronized = config.replay.sampling == "synchronized"
        self._layouts = {
            name: self._cut(
                Layout(one.views, self._window, 1, roster.agents[name], synchronized, one.state_size)
            )
            for name, one in policies.items()
        }
        self.tables = (
            (self._layouts,) if synchronized else tuple({name: one} for name, one in self._layouts.items())
        )
        self._shares = {name: len(agents) / len(roster.names) for name, agents in roster.agents.items()}

    def largest_permit(self) -> int:
        envs = self._config.actors.envs
        if self._on_policy:
            return envs * self._on_policy.rollout
        step_bytes = sum(row_bytes(one) * self._acting[name] for name, one in self._layouts.items())
        return envs * max(1, min(256, MESSAGE_BYTES // (step_bytes * envs)))

    def chunk_steps(self) -> int:
        """On-policy, a cut would end the traces, so only a permit's end makes one."""
        return 2**40 if self._on_policy else chunk_steps(min(map(min, self.capacities())))

    def capacities(self) -> tuple[tuple[int, ...], ...]:
        """Steps in each table of each shard. Policies share them by their number of agents."""
        replay, stride = self._config.replay, self._window.stride
        step_bytes = sum(
            self._shares[name] * (row_bytes(one) * one.rows_per_step + (_ITEM + 4 * one.state_size) / stride)
            for name, one in self._layouts.items()
        )
        shards = _or(replay.shards, 1 + self.workers // 32)
        if self._on_policy:  # Any one shard can hold all that may be queued, and a permit more.
            permit = self.largest_permit() * max(self._acting.values())
            room = (self._on_policy.max_lag + 1) * self._config.learner.batch_size + permit
            return ((room,) * len(self.tables),) * shards
        memory = min(self._memory) * min(len(self._memory), shards)  # Of the machines that get a shard.
        capacity = _or(replay.capacity, max(replay.warmup, min(1_000_000, int(memory / 4 / step_bytes))))
        if capacity * step_bytes > memory * 0.9 and not (self._cluster and self._cluster.autoscaled):
            needs = f"{capacity * step_bytes:,.0f} bytes ({capacity * step_bytes / 2**30:,.1f} GiB)"
            has = f"the {memory / 2**30:.1f} GiB of {'its nodes' if self._cluster else 'this machine'}"
            fits = int(memory / 2 / step_bytes)
            raise ConfigError(
                f"replay.capacity={capacity} needs {needs} of {has}; {fits} steps would fit in half"
            )
        shares = [sum(self._shares[name] for name in table) for table in self.tables]
        items = [stride * sum(one.slots for one in table.values()) for table in self.tables]
        if capacity < (least := math.ceil(shards * max(np.divide(items, shares)))):
            raise ConfigError(f"replay.capacity should be at least {least}, one sample for each shard")
        totals = np.diff(np.round(np.cumsum(shares) * capacity), prepend=0).astype(int).tolist()
        return tuple(
            tuple(one // shards + (shard < one % shards) for one in totals) for shard in range(shards)
        )

    def _workers(self) -> int:
        config, cluster = self._config, self._cluster
        auto = 1 if self._local else max(self._cores - 2, 1) if cluster else min(max(self._cores - 2, 1), 8)
        if self._on_policy:  # More would only wait for their turn.
            room = (self._on_policy.max_lag + 1) * config.learner.batch_size
            auto = min(auto, max(room // (self.largest_permit() * max(self._acting.values())), 1))
        workers = _or(config.actors.count, auto)
        if cluster and workers > self._cores and not cluster.autoscaled:
            raise ConfigError(
                f"actors.count={workers} needs a CPU a worker, and the cluster has {self._cores} CPUs: "
                f"add nodes with {workers - self._cores} more, or lower it"
            )
        if workers > self.most_workers:
            raise ConfigError(
                f"actors.count={workers} is above {self.most_workers}, the most that fit in memory here"
            )
        return workers

    def _cut(self, layout: Layout) -> Layout:
        seams = 20 if row_bytes(layout) >= _LARGE_ROW else 2
        return layout if self._on_policy else replace(layout, piece=layout.seam * seams)


def _or(size: int | Literal["auto"], auto: int) -> int:
    return auto if size == "auto" else size
