"""Resolves a config, once, into sizes, windows and seeds. It refuses what cannot run."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from actors.envs import EnvFactory, try_a_step
from apex.cluster.capacity import Capacity
from apex.config import yaml_text
from apex.config.schema import Config
from apex.run import learner_sizes
from apex.run.deadlines import Deadlines, Pace
from apex.run.devices import check_device
from apex.run.memory import networks_that_fit
from apex.run.seeds import derive_seed
from apex.run.sizes import Sizes
from apex.trial import trial
from learner.algorithm import Algorithm, find_algorithm
from learner.execution import Outlook
from learner.feed import FeedPlan
from learner.policy import Policy, acting_policies
from learner.settings import OnPolicy
from replay_service.roster import DEFAULT_AGENT, Roster
from replay_service.settings import ConfigError
from replay_service.window import Layout, Rule


class Checked(NamedTuple):
    """A config that has taken one step."""

    config: Config
    envs: EnvFactory
    roster: Roster
    policies: dict[str, Policy]
    pace: Pace


@dataclass(frozen=True)
class Plan:
    """A config with every `auto` decided. `cluster` is None on this machine alone."""

    config: Config
    cluster: Capacity | None
    envs: EnvFactory
    roster: Roster
    algorithm: type[Algorithm]
    policies: Callable[[], dict[str, Policy]]
    on_policy: OnPolicy | None
    tables: tuple[dict[str, Layout], ...]
    capacities: tuple[tuple[int, ...], ...]  # For each shard, of each table.
    rules: tuple[Rule, ...]
    feed: FeedPlan
    call_updates: int
    outlook: Outlook
    workers: int
    most_workers: int
    largest_permit: int
    chunk_steps: int
    threads: int
    deadlines: Deadlines

    def seed(self, role: str, index: int = 0) -> int:
        return derive_seed(self.config.seed, role, index)


def check_config(config: Config) -> Checked:
    """Refuse what could run on no machine: build the environment and the policies, and take one step."""
    replay, steps = config.replay, config.stop.env_steps
    if replay.capacity != "auto" and replay.capacity < replay.warmup:
        both = f"replay.warmup ({replay.warmup}) is above replay.capacity ({replay.capacity})"
        raise ConfigError(f"{both}, so learning could never start")
    if replay.prioritized and config.learner.batch_size < (kinds := len(config.algo.draws())):
        raise ConfigError(f"learner.batch_size should be at least {kinds}, one for each kind of draw")
    _check_saving(config)
    envs = EnvFactory(config.env)
    if envs.is_atari and "stack_num" not in config.env.kwargs:
        advice = f"`apex train atari env.id={envs.id}` stores each once"
        warnings.warn(f"ale-py stacks frames, so each is stored four times; {advice}", stacklevel=2)
    with trial(envs, config.agents.policies, config.faults) as (stepper, pace):
        roster = stepper.roster.with_inputs(config.views, config.connectors)
        _check_agents(config, roster)
        try:
            with networks_that_fit():
                policies = acting_policies(find_algorithm(config.algo.name).Policy, roster, config.algo)
        except (RuntimeError, MemoryError) as error:
            raise ConfigError(f"algo: the network cannot be built: {error}") from error
        start = time.monotonic()
        try_a_step(stepper, policies)
        pace = pace._replace(step=max(time.monotonic() - start - pace.reset, 0.0))  # It resets first.
    first = "learner.batch_size" if config.algo.on_policy() else "replay.warmup"
    needed = config.learner.batch_size - 1 if config.algo.on_policy() else replay.warmup
    if steps is not None and steps * max(roster.acting_at_once.values()) <= needed:
        warnings.warn(f"stop.env_steps ({steps}) is within {first}, so nothing will be learnt", stacklevel=2)
    return Checked(config, envs, roster, policies, pace)


def make_plan(checked: Checked, local: bool, cluster: Capacity | None = None) -> Plan:
    config, envs, roster, policies, pace = checked
    algorithm, on_policy = find_algorithm(config.algo.name), config.algo.on_policy()
    check_device(config, algorithm, cluster)

    draws = config.algo.draws() if config.replay.prioritized else (0,)
    parts = [config.learner.batch_size // len(draws)] * len(draws)
    parts[len(draws) // 2] += config.learner.batch_size % len(draws)
    rules: tuple[Rule, ...] = tuple(draw * config.replay.alpha if draw else "uniform" for draw in draws)
    beta = config.algo.importance_exponent(config.replay.beta)
    sizes = Sizes(config, roster, policies, local, cluster)
    return Plan(
        config=config,
        cluster=cluster,
        envs=envs,
        roster=roster,
        algorithm=algorithm,
        policies=partial(acting_policies, algorithm.Policy, roster, config.algo),
        on_policy=on_policy,
        tables=sizes.tables,
        capacities=sizes.capacities(),
        rules=("fifo",) if on_policy else rules,
        feed=FeedPlan(
            len(sizes.tables), learner_sizes.block_batches(config, sizes.tables), tuple(parts), beta
        ),
        call_updates=learner_sizes.call_updates(config, sizes.tables),
        outlook=learner_sizes.outlook(config, roster),
        workers=sizes.workers,
        most_workers=sizes.most_workers,
        largest_permit=sizes.largest_permit(),
        chunk_steps=sizes.chunk_steps(),
        threads=learner_sizes.threads(config, policies, sizes.workers, local, cluster),
        deadlines=Deadlines(config, pace),
    )


def _check_saving(config: Config) -> None:
    """`apex resume` and `apex eval` know the config only as YAML."""
    saved = yaml_text.parse(yaml_text.dump(config.to_dict()), "the config, as it would be saved,")
    for key, value in config.env.kwargs.items():
        if repr(back := saved["env"]["kwargs"][key]) != repr(value):
            warnings.warn(
                f"env.kwargs.{key} is saved as YAML, so `eval` and `resume` will get {back!r:.80}",
                stacklevel=3,
            )


def _check_agents(config: Config, roster: Roster) -> None:
    if config.agents.policies and roster.names == (DEFAULT_AGENT,) and not roster.patterns:
        raise ConfigError(f"agents.policies has no effect: {config.env.id} has one agent, and so one policy")
    if config.replay.sampling == "synchronized" and roster.turn_based:
        raise ConfigError(
            f"replay.sampling=synchronized needs agents that act at the same step, and {config.env.id} "
            "is turn-based; use independent"
        )
    if on_policy := config.algo.on_policy():
        steps = on_policy.rollout * config.actors.envs * max(roster.acting_at_once.values())
        if steps > (room := (on_policy.max_lag + 1) * config.learner.batch_size):
            raise ConfigError(
                f"a worker's rollouts (algo.rollout x actors.envs x agents) are {steps} steps; only {room} "
                "may be queued ((algo.max_lag + 1) x learner.batch_size): lower the first or raise the second"
            )
        if on_policy.max_lag == 0 and config.learner.batch_size % config.actors.envs:
            warnings.warn(
                "with algo.max_lag=0, steps left over from a batch are dropped: "
                "make learner.batch_size a multiple of actors.envs",
                stacklevel=3,
            )
        if config.actors.count != "auto" and config.actors.count * steps > room:
            warnings.warn(
                f"only {room // steps} of {config.actors.count} workers can collect at a time: "
                "raise learner.batch_size or algo.max_lag, or lower algo.rollout or actors.envs",
                stacklevel=3,
            )
