"""Decides each `auto` size, from the machine and from the bytes that a step takes."""

import math
import os
from typing import Literal

import numpy as np
import psutil

from apex.config.schema import Config
from learner.policy import Policy
from replay_service.settings import ConfigError
from replay_service.window import Layout

_MESSAGE_BYTES = 8 * 2**20  # A permit's or a block's worth, above which copying outweighs the call.
_BLOCK_STEPS = 4096  # Transitions trained per call, enough to hide a Ray call behind small updates.
# The policy's parameters times steps, from which more threads pay. Below it they gain little, and
# when another program takes a core they wait for each other so long that updates get 30 times slower.
_HEAVY_UPDATE = 1e8
_LARGE_ROW = 1024  # Bytes, from which seams are worth keeping rare.
_ROW_LABELS, _ITEM = 22, 26  # Bytes: a row's flags and ids; an item and its share of a tree.


class Sizes:
    def __init__(self, config: Config, policy: Policy, local: bool) -> None:
        self._config, self._policy, self._local = config, policy, local
        self._window = config.algo.window()
        self._cores = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        )
        leaves = policy.views.sources.values()
        self._row_bytes = _ROW_LABELS + sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in leaves)
        self._batch_steps = config.learner.batch_size * self._window.steps

    def workers(self) -> int:
        return _or(self._config.actors.count, 1 if self._local else min(max(self._cores - 2, 1), 8))

    def threads(self) -> int:
        parameters = sum(parameter.numel() for parameter in self._policy.parameters())
        free = min(max(self._cores - (0 if self._local else self.workers()), 1), 8)
        return _or(
            self._config.learner.threads, free if parameters * self._batch_steps >= _HEAVY_UPDATE else 1
        )

    def layout(self) -> Layout:
        seam = Layout(self._policy.views, self._window).seam
        return Layout(self._policy.views, self._window, seam * (20 if self._row_bytes >= _LARGE_ROW else 2))

    def largest_permit(self) -> int:
        envs = self._config.actors.envs
        return envs * max(1, min(256, _MESSAGE_BYTES // (self._row_bytes * envs)))

    def prefetch(self) -> int:
        window, learner = self._window, self._config.learner
        input_bytes = sum(values.nbytes for values in self._policy.views.blank(1).values())
        batch_bytes = learner.batch_size * (window.burn_in + window.steps + 1) * input_bytes
        # A step of a sequence is cheaper than a transition. At a low ratio a long block would span so
        # many collected steps that the ratio would hold only on average.
        ratio = self._config.replay.samples_per_insert or math.inf
        steps = min(_BLOCK_STEPS * window.steps**0.5, 256 * ratio)
        return _or(
            learner.prefetch, max(1, int(min(steps / self._batch_steps, _MESSAGE_BYTES / batch_bytes, 64)))
        )

    def capacities(self) -> tuple[int, ...]:
        """Steps in each shard."""
        replay, memory, stride = self._config.replay, psutil.virtual_memory().total, self._window.stride
        step_bytes = (
            self._row_bytes * self.layout().rows_per_step + _ITEM + 4 * self._policy.state_size / stride
        )
        shards = _or(replay.shards, 1 + self.workers() // 32)
        capacity = _or(replay.capacity, max(replay.warmup, min(1_000_000, int(memory / 4 / step_bytes))))
        if capacity * step_bytes > memory * 0.9:
            needs = f"{capacity * step_bytes / 2**30:,.1f} GiB of this machine's {memory / 2**30:.1f}"
            fits = int(memory / 2 / step_bytes)
            raise ConfigError(f"replay.capacity={capacity} needs {needs}; {fits} steps would fit in half")
        if capacity < shards * stride:
            raise ConfigError(
                f"replay.capacity should be at least {shards * stride}, one sample for each shard"
            )
        return tuple(capacity // shards + (shard < capacity % shards) for shard in range(shards))


def _or(size: int | Literal["auto"], auto: int) -> int:
    return auto if size == "auto" else size
