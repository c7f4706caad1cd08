"""Resolves a config, once, into sizes, windows and seeds. It refuses what cannot run."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import psutil
import torch

from actors.envs import EnvFactory
from apex.config.schema import Config
from apex.run.seeds import derive_seed
from learner.algorithm import Algorithm, find_algorithm
from learner.feed import FeedPlan
from learner.policy import Policy, acting_policy
from replay_service.settings import ConfigError
from replay_service.spec import Spec
from replay_service.window import Layout

_MESSAGE_BYTES = 8 * 2**20  # A permit's or a block's worth, above which copying outweighs the call.
_BLOCK_STEPS = 4096  # Steps trained per call, enough to hide a Ray call behind small updates.
_HEAVY_UPDATE = 1e8  # Parameters times steps, from which more threads pay.
_LARGE_ROW = 1024  # Bytes, from which seams are worth keeping rare.


@dataclass(frozen=True)
class Plan:
    """A config with every `auto` decided."""

    config: Config
    envs: EnvFactory
    spec: Spec
    algorithm: type[Algorithm]
    policy: Callable[[], Policy]
    layout: Layout
    workers: int
    capacities: tuple[int, ...]  # One for each shard.
    exponents: tuple[float | None, ...]
    feed: FeedPlan
    largest_permit: int
    threads: int

    def seed(self, role: str, index: int = 0) -> int:
        return derive_seed(self.config.seed, role, index)


def check_config(config: Config) -> tuple[EnvFactory, Policy]:
    """Build the environment and the policy, and take one step. This holds on any machine."""
    envs = EnvFactory(config.env)
    spec = envs.check().model_copy(update={"views": config.views, "connectors": config.connectors})
    policy = acting_policy(find_algorithm(config.algo.name).Policy, spec, config.algo)
    envs.check_agent(policy)
    return envs, policy


def make_plan(config: Config, local: bool) -> Plan:
    envs, policy = check_config(config)
    spec, algorithm, window = policy.views.spec, find_algorithm(config.algo.name), config.algo.window()
    if config.learner.device == "cuda" and not torch.cuda.is_available():
        raise ConfigError("learner.device=cuda, but torch finds no CUDA device here; use auto or cpu")

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = _or(config.actors.count, 1 if local else min(max(cores - 2, 1), 8))
    row_bytes = sum(leaf.size * np.dtype(leaf.dtype).itemsize for leaf in policy.views.sources.values()) + 22
    seam = Layout(policy.views, window).seam
    layout = Layout(policy.views, window, piece=seam * (20 if row_bytes >= _LARGE_ROW else 2))
    step_bytes = row_bytes * layout.rows_per_step + 25 + 4 * policy.state_size / window.stride

    prioritized, batch_size = config.replay.prioritized, config.learner.batch_size
    draws = config.algo.draws() if prioritized else (0,)
    if batch_size < len(draws):
        raise ConfigError(f"learner.batch_size should be at least {len(draws)}, one for each kind of draw")
    parts = [batch_size // len(draws)] * len(draws)
    parts[len(draws) // 2] += batch_size % len(draws)

    batch_steps = batch_size * window.steps
    batch_bytes = (
        batch_size
        * (window.burn_in + window.steps + 1)
        * sum(one.nbytes for one in policy.views.blank(1).values())
    )
    ratio = config.replay.samples_per_insert
    # At a low ratio a long block would span so many steps that the ratio holds only on average.
    block_steps = min(_BLOCK_STEPS * (window.length or 1) ** 0.5, 256 * (ratio or np.inf))
    batches = _or(
        config.learner.prefetch, max(1, int(min(block_steps / batch_steps, _MESSAGE_BYTES / batch_bytes, 64)))
    )
    heavy = sum(parameter.numel() for parameter in policy.parameters()) * batch_steps >= _HEAVY_UPDATE
    return Plan(
        config=config,
        envs=envs,
        spec=spec,
        algorithm=algorithm,
        policy=partial(acting_policy, algorithm.Policy, spec, config.algo),
        layout=layout,
        workers=workers,
        capacities=_capacities(config, _or(config.replay.shards, 1 + workers // 32), step_bytes),
        exponents=tuple(draw * config.replay.alpha if draw else None for draw in draws),
        feed=FeedPlan(
            batches,
            tuple(parts),
            config.algo.importance_exponent(config.replay.beta),
            config.faults.deadline_seconds,
        ),
        largest_permit=config.actors.envs
        * max(1, min(256, _MESSAGE_BYTES // (row_bytes * config.actors.envs))),
        threads=_or(
            config.learner.threads, min(max(cores - (0 if local else workers), 1), 8) if heavy else 1
        ),
    )


def _or(size: int | Literal["auto"], auto: int) -> int:
    return auto if size == "auto" else size


def _capacities(config: Config, shards: int, step_bytes: float) -> tuple[int, ...]:
    memory, warmup = psutil.virtual_memory().total, config.replay.warmup
    capacity = _or(config.replay.capacity, max(warmup, min(1_000_000, int(memory / 4 / step_bytes))))
    if capacity * step_bytes > memory * 0.9:
        needed, fits = capacity * step_bytes / 2**30, int(memory * 0.5 / step_bytes)
        raise ConfigError(
            f"replay.capacity={capacity} needs {needed:,.1f} GiB of this machine's {memory / 2**30:.1f}; {fits} steps would fit in half"
        )
    if capacity < warmup:
        raise ConfigError(
            f"replay.warmup ({warmup}) is above replay.capacity ({capacity}), so learning could never start"
        )
    if capacity < (least := shards * config.algo.window().stride):
        raise ConfigError(
            f"replay.capacity should be at least {least}, so that each of replay.shards holds one sample"
        )
    return tuple(capacity // shards + (shard < capacity % shards) for shard in range(shards))
