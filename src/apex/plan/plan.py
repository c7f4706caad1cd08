"""Resolves a config, once, into sizes, windows and seeds. It refuses what cannot run."""

import math
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from actors.envs.factory import EnvFactory
from apex.config import yaml_text
from apex.config.schema import Config
from apex.flows.flow import Flow
from apex.plan import learner_sizes
from apex.plan.deadlines import Deadlines
from apex.plan.devices import check_device
from apex.plan.machine import Capacity
from apex.plan.memory import networks_that_fit
from apex.plan.seeds import derive_seed
from apex.plan.sizes import Sizes
from apex.trial import Pace, trial, try_a_step, try_masks
from apex_plumbing.sections import ConfigError
from learner.algorithm import Algorithm
from learner.execution import Outlook
from learner.policy import Policy, acting_policies
from learner.registry import find_algorithm
from replay_service.data.layout import Layout
from replay_service.data.roster import DEFAULT_AGENT, Roster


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
    flow: Flow
    tables: tuple[dict[str, Layout], ...]
    capacities: tuple[tuple[int, ...], ...]  # For each shard, of each table.
    block_batches: int
    call_updates: int
    outlook: Outlook
    workers: int
    most_workers: int
    largest_permit: int
    chunk_steps: int
    threads: int
    memory: int  # Bytes, as estimated.
    deadlines: Deadlines

    def seed(self, role: str, index: int = 0) -> int:
        return derive_seed(self.config.seed, role, index)


def check_config(config: Config) -> Checked:
    """Refuse what could run on no machine: build the environment and the policies, and take one step."""
    _check_saving(config)
    envs = EnvFactory(config.env)
    if envs.is_atari and "stack_num" not in config.env.kwargs:
        advice = f"`apex train atari env.id={envs.id}` stores each once"
        warnings.warn(f"ale-py stacks frames, so each is stored four times; {advice}", stacklevel=2)
    with trial(envs, config.agents.policies, config.faults, twice=config.actors.envs == 1) as (stepper, pace):
        config = _with_fixed_count(config, envs.fixed_count)
        roster = stepper.roster.with_inputs(config.views, config.connectors, config.env.action_masks)
        _check_agents(config, roster)
        config.flow.check(roster, config.stop.env_steps or math.inf)
        try:
            with networks_that_fit():
                policies = acting_policies(find_algorithm(config.algo.name).Policy, roster, config.algo)
        except (RuntimeError, MemoryError) as error:
            raise ConfigError(f"algo: the network cannot be built: {error}") from error
        start = time.monotonic()
        try_a_step(stepper, policies)
        pace = pace._replace(step=max(time.monotonic() - start - pace.reset, 0.0))  # It resets first.
        try_masks(policies)
    return Checked(config, envs, roster, policies, pace)


def make_plan(checked: Checked, local: bool, cluster: Capacity | None = None) -> Plan:
    config, envs, roster, policies, pace = checked
    algorithm = find_algorithm(config.algo.name)
    check_device(config, algorithm, cluster)
    sizes = Sizes(config, roster, policies, local, cluster)
    return Plan(
        config=config,
        cluster=cluster,
        envs=envs,
        roster=roster,
        algorithm=algorithm,
        policies=partial(acting_policies, algorithm.Policy, roster, config.algo),
        flow=config.flow,
        tables=sizes.tables,
        capacities=sizes.capacities(),
        block_batches=learner_sizes.block_batches(config, sizes.tables),
        call_updates=learner_sizes.call_updates(config, sizes.tables),
        outlook=learner_sizes.outlook(config, roster),
        workers=sizes.workers,
        most_workers=sizes.most_workers,
        largest_permit=sizes.largest_permit(),
        chunk_steps=sizes.chunk_steps(),
        threads=learner_sizes.threads(config, policies, sizes.workers, local, cluster),
        memory=sizes.memory(),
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


def _with_fixed_count(config: Config, count: int | None) -> Config:
    if count in (None, config.actors.envs):
        return config
    warnings.warn(
        f"{config.env.id} is a vector of {count} environments, so actors.envs is {count}, and not "
        f"{config.actors.envs}. To choose their number, let it take an argument num_envs",
        stacklevel=3,
    )
    return config.model_copy(update={"actors": config.actors.model_copy(update={"envs": count})})


def _check_agents(config: Config, roster: Roster) -> None:
    if config.agents.policies and roster.names == (DEFAULT_AGENT,) and not roster.patterns:
        raise ConfigError(f"agents.policies has no effect: {config.env.id} has one agent, and so one policy")
    if config.replay.sampling == "synchronized" and roster.turn_based:
        raise ConfigError(
            f"replay.sampling=synchronized needs agents that act at the same step, and {config.env.id} "
            "is turn-based; use independent"
        )
