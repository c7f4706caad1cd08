"""Resolves a config, once, into sizes, windows and seeds. It refuses what cannot run."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from actors.envs import EnvFactory
from apex.config.schema import Config
from apex.run.seeds import derive_seed
from apex.run.sizes import Sizes
from learner.algorithm import Algorithm, find_algorithm
from learner.feed import FeedPlan
from learner.policy import Policy, acting_policy
from replay_service.settings import ConfigError
from replay_service.spec import Spec
from replay_service.window import Layout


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
    """Refuse what could run on no machine: build the environment and the policy, and take one step."""
    replay, steps = config.replay, config.stop.env_steps
    if replay.capacity != "auto" and replay.capacity < replay.warmup:
        both = f"replay.warmup ({replay.warmup}) is above replay.capacity ({replay.capacity})"
        raise ConfigError(f"{both}, so learning could never start")
    if replay.prioritized and config.learner.batch_size < (kinds := len(config.algo.draws())):
        raise ConfigError(f"learner.batch_size should be at least {kinds}, one for each kind of draw")
    if steps is not None and steps <= replay.warmup:
        both = f"stop.env_steps ({steps}) is within replay.warmup ({replay.warmup})"
        warnings.warn(f"{both}, so nothing will be learnt", stacklevel=2)
    envs = EnvFactory(config.env)
    spec = envs.check().model_copy(update={"views": config.views, "connectors": config.connectors})
    try:
        policy = acting_policy(find_algorithm(config.algo.name).Policy, spec, config.algo)
    except (RuntimeError, MemoryError) as error:
        raise ConfigError(f"algo: the network cannot be built: {error}") from error
    envs.check_agent(policy)
    return envs, policy


def make_plan(config: Config, local: bool) -> Plan:
    envs, policy = check_config(config)
    spec, algorithm = policy.views.spec, find_algorithm(config.algo.name)
    if config.learner.device == "cuda" and not torch.cuda.is_available():
        raise ConfigError("learner.device=cuda, but torch finds no CUDA device here; use auto or cpu")

    draws = config.algo.draws() if config.replay.prioritized else (0,)
    parts = [config.learner.batch_size // len(draws)] * len(draws)
    parts[len(draws) // 2] += config.learner.batch_size % len(draws)
    beta = config.algo.importance_exponent(config.replay.beta)
    sizes = Sizes(config, policy, local)
    return Plan(
        config=config,
        envs=envs,
        spec=spec,
        algorithm=algorithm,
        policy=partial(acting_policy, algorithm.Policy, spec, config.algo),
        layout=sizes.layout(),
        workers=sizes.workers(),
        capacities=sizes.capacities(),
        exponents=tuple(draw * config.replay.alpha if draw else None for draw in draws),
        feed=FeedPlan(sizes.prefetch(), tuple(parts), beta, config.faults.deadline_seconds),
        largest_permit=sizes.largest_permit(),
        threads=sizes.threads(),
    )
