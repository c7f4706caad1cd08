"""Tries a decided config on its task, and refuses one that could run on no machine."""

import inspect
import math
import re
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from actors.envs.making.factory import EnvFactory
from actors.settings import EnvSettings, EvalEnvSettings
from apex.alarm import alarm
from apex.config import yaml_text
from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex.datasets.recordings import Recordings
from apex.plan.deadlines import Deadlines
from apex.plan.learner_count import check_learner_count
from apex.plan.memory import networks_that_fit
from apex.plan.task import Task
from apex.task.dataset import check_fits_env, check_fits_policies, check_imitation, check_offline_imitation
from apex.task.evaluation_envs import evaluation_envs
from apex.task.hindsight import hindsight_share
from apex.task.look import Look
from apex.task.mask_reading import with_mask_readings
from apex.task.opponents import check_pool_fits, learning_roster
from apex.task.problem_keys import with_problem_keys
from apex.trial import SLOW, Pace, Trial, try_a_second, try_a_step, try_masks
from apex_plumbing.objects import import_named
from apex_plumbing.sections import ConfigError
from learner.policy import Policy, acting_policies
from learner.registry import find_algorithm
from replay_service.data.layout import Layout
from replay_service.data.roster import DEFAULT_POLICY, Roster


def check_task(config: Config, look: Look, learnt: Roster | None = None) -> tuple[Config, Task]:
    """Build the policies, and take one step with them.

    The config comes back as it was, with one exception. If the environment is a vector environment that
    chooses its own number of instances, `actors.envs` becomes that number.

    Args:
        learnt: in a resume, the checkpoint's roster.
    """
    _check_saving(config)
    _check_info_keys(config)
    check_learner_count(config)
    callbacks_of(config)
    dataset = None if config.data.path is None else look.dataset(config.data.path)
    if dataset and config.is_offline:
        return config, _offline_task(config, look, dataset, learnt)
    if config.outside.address is not None:
        return config, _outside_task(config, look, dataset, learnt)
    return _online_task(config, look, dataset, learnt)


def check_episodes(config: Config, task: Task) -> None:
    """Read a dataset to its end, as `make_plan` does once it knows that the dataset fits in memory."""
    if task.dataset:
        layout = Layout(task.policies[DEFAULT_POLICY].views, config.algo.window())
        Recordings(task.dataset, layout, 1, Deadlines(config, task.pace).reading)


def callbacks_of(config: Config) -> list[Callable[[Any], object]]:
    callbacks = [import_named(path, "callbacks") for path in config.callbacks]
    for path, callback in zip(config.callbacks, callbacks, strict=True):
        try:
            inspect.signature(callback).bind("the run")
        except TypeError as error:
            raise ConfigError(f"callbacks: {path} should be a function of the run alone: {error}") from None
        except ValueError:  # Some of Python's own functions declare no arguments.
            continue
    return callbacks


def _online_task(
    config: Config, look: Look, dataset: Dataset | None, learnt: Roster | None
) -> tuple[Config, Task]:
    _check_threads(config)
    needs_a_second = config.actors.envs == 1  # Otherwise every worker holds several anyway.
    with look.environment(config, config.env, config.actors.threads) as (envs, trial):
        config = _with_fixed_count(config, envs.fixed_count)
        with alarm(SLOW * config.faults.deadline_seconds):
            task = _stepped(config, config.env, envs, trial, dataset, learnt)
            task = task._replace(
                envs=envs, hindsight_share=hindsight_share(config, trial.stepper, task.policies)
            )
        if needs_a_second:
            try_a_second(envs, trial.stepper.roster, config.faults)
    has_own_eval_env = config.eval.env != EvalEnvSettings() or config.eval_threads != config.actors.threads
    if has_own_eval_env or config.agents.fixed or config.agents.past or config.eval.opponent:
        look.close()  # Other instances are tried next, and a process may be able to hold only one.
    if has_own_eval_env:
        eval_envs, eval_pace = evaluation_envs(config, task.roster, task.policies)
        task = task._replace(eval_envs=eval_envs, pace=Pace(*map(max, task.pace, eval_pace)))
    return config, task


def _outside_task(config: Config, look: Look, dataset: Dataset | None, learnt: Roster | None) -> Task:
    """An environment, if it has one, gives the spaces and evaluates."""
    if config.env.id is not None:
        without_hindsight = config.replay.model_copy(update={"hindsight": 0})
        _, task = _online_task(config.model_copy(update={"replay": without_hindsight}), look, dataset, learnt)
        if task.roster.is_game:
            raise ConfigError(f"outside.address takes one agent a connection, and {config.env.id} is a game")
        if config.env.wrappers:
            warnings.warn(
                "env.wrappers apply to the spaces and the evaluations, and not to what simulators send: they "
                "must give and take what the wrapped environment would",
                stacklevel=3,
            )
        return task._replace(envs=None)
    roster = _roster_of_spaces(config, look, learnt)
    if dataset:
        check_fits_env(dataset, config.env, roster)
    task = Task(roster, _policies(config, roster), dataset=dataset)
    try_masks(task.policies)
    if config.eval.env.id is None or not config.eval.episodes:
        return task
    eval_envs, pace = evaluation_envs(config, roster, task.policies)
    return task._replace(eval_envs=eval_envs, pace=pace)


def _roster_of_spaces(config: Config, look: Look, learnt: Roster | None) -> Roster:
    """For a run that has no environment to show them."""
    [spec] = look.specs(config)
    return _with_inputs(config, learning_roster(config, Roster(specs={DEFAULT_POLICY: spec})), learnt)


def _offline_task(config: Config, look: Look, dataset: Dataset, learnt: Roster | None) -> Task:
    """Its only environment is that of its evaluations."""
    check_offline_imitation(config)
    if not config.eval.episodes:
        roster = _roster_of_spaces(config, look, learnt)
        return Task(roster, _policies(config, roster), dataset=dataset)
    env = config.eval.env.laid_over(config.env)
    with ExitStack() as closing:
        try:
            envs, trial = closing.enter_context(look.environment(config, env, config.eval_threads))
        except ConfigError as error:  # The dataset may name an environment that this machine lacks.
            advice = (
                "An offline run needs an environment only to evaluate; to do without, set eval.episodes=0"
            )
            raise ConfigError(f"{error}\n{advice}") from error
        with alarm(SLOW * config.faults.deadline_seconds):
            task = _stepped(config, env, envs, trial, dataset, learnt)
        try_a_second(envs, trial.stepper.roster, config.faults)
    return task


def _stepped(
    config: Config,
    env: EnvSettings,
    envs: EnvFactory,
    trial: Trial,
    dataset: Dataset | None,
    learnt: Roster | None,
) -> Task:
    if envs.is_atari and "stack_num" not in env.kwargs:
        advice = f"`apex train atari env.id={envs.id}` stores each once"
        warnings.warn(f"ale-py stacks frames, so each is stored four times; {advice}", stacklevel=2)
    roster = _with_inputs(config, learning_roster(config, trial.stepper.roster), learnt)
    if dataset:
        check_fits_env(dataset, env, roster)
    policies = _policies(config, roster)
    step = try_a_step(trial.stepper, policies)
    try_masks(policies)
    pace = trial.pace._replace(step=step.step, wait=step.wait)
    return Task(roster, policies, eval_envs=envs, pace=pace, dataset=dataset)


def _with_inputs(config: Config, roster: Roster, learnt: Roster | None) -> Roster:
    roster = with_problem_keys(config, with_mask_readings(config, roster, learnt))
    return roster.with_inputs(config.views, config.connectors, config.env.action_masks)


def _policies(config: Config, roster: Roster) -> dict[str, Policy]:
    """Refuse settings that do not suit these agents, and build their policies."""
    _check_agents(config, roster)
    config.flow.check(roster, config.stop.env_steps or math.inf)
    try:
        with networks_that_fit():
            policies = acting_policies(find_algorithm(config.algo.name).Policy, roster, config.algo)
    except (RuntimeError, MemoryError) as error:
        raise ConfigError(f"algo: the network cannot be built: {error}") from error
    check_pool_fits(config, policies)
    if config.data.path is not None:
        check_fits_policies(policies)
        check_imitation(config)
    return policies


def _check_info_keys(config: Config) -> None:
    """In a metric's name, all but letters and digits become underscores."""
    by_name: dict[str, str] = {}
    for key in (*config.info_keys, "is_success", "success"):
        name = re.sub(r"[^a-zA-Z0-9_]", "_", key).removesuffix("_total")
        if by_name.setdefault(name, key) != key:
            raise ConfigError(f"metrics.info: {by_name[name]!r} and {key!r} would both be reported as {name}")


def _check_threads(config: Config) -> None:
    actors = config.actors
    if actors.threads > actors.envs:
        raise ConfigError(
            f"actors.threads={actors.threads} is more than a worker has environments: "
            f"set actors.envs={actors.threads} too, or actors.threads={actors.envs}"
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
    if config.agents.policies and not roster.is_game:
        raise ConfigError(f"agents.policies has no effect: {config.env.id} has one agent, and so one policy")
    if config.replay.sampling == "synchronized" and roster.turn_based:
        raise ConfigError(
            f"replay.sampling=synchronized needs agents that act at the same step, and {config.env.id} "
            "is turn-based; use independent"
        )
