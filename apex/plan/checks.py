"""Builds the environment and the policies once, and refuses a config that could run on no machine."""

import inspect
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from actors.envs.making.factory import EnvFactory
from actors.settings import EvalEnvSettings
from apex.config import yaml_text
from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex.datasets.recordings import Recordings
from apex.plan.dataset import check_fits_env, check_fits_policies, check_imitation
from apex.plan.deadlines import Deadlines
from apex.plan.evaluation_envs import evaluation_envs
from apex.plan.hindsight import hindsight_share
from apex.plan.learner_count import check_learner_count
from apex.plan.mask_reading import with_mask_readings
from apex.plan.memory import networks_that_fit
from apex.plan.opponents import check_pool_fits, learning_roster
from apex.trial import Pace, trial, try_a_step, try_masks
from apex_plumbing.objects import import_named
from apex_plumbing.sections import ConfigError
from learner.policy import Policy, acting_policies
from learner.registry import find_algorithm
from replay_service.data.layout import Layout
from replay_service.data.roster import DEFAULT_POLICY, Roster


class Checked(NamedTuple):
    """A config that `check_config` has passed, with what it built and measured on the way.

    An offline run has no `envs`, and if it does not evaluate, no `eval_envs`.
    """

    config: Config
    envs: EnvFactory | None
    eval_envs: EnvFactory | None
    roster: Roster
    policies: dict[str, Policy]
    pace: Pace
    hindsight_share: float
    dataset: Dataset | None


def check_config(config: Config, learnt: Roster | None = None) -> Checked:
    """Refuse what could run on no machine: build the environment and the policies, and take one step.

    Args:
        learnt: in a resume, the checkpoint's roster.
    """
    _check_saving(config)
    _check_info_keys(config)
    _check_threads(config)
    check_learner_count(config)
    callbacks_of(config)
    dataset = None if config.data.path is None else Dataset(config.data.path)
    collects = config.flow.collects
    if dataset and not collects and not config.eval.episodes:
        spec = dataset.spec(config.env)
        recorded = Roster(specs={DEFAULT_POLICY: spec.with_mask(spec.mask, joint=True)})
        roster = _with_inputs(config, learning_roster(config, recorded), learnt)
        return Checked(config, None, None, roster, _policies(config, roster), Pace(), 0.0, dataset)
    env = config.env if collects else config.eval.env.laid_over(config.env)
    threads = config.actors.threads if collects else config.eval_threads
    with _advising_offline(config):
        envs = EnvFactory(env, config.info_keys, threads)
    if envs.is_atari and "stack_num" not in env.kwargs:
        advice = f"`apex train atari env.id={envs.id}` stores each once"
        warnings.warn(f"ale-py stacks frames, so each is stored four times; {advice}", stacklevel=2)
    twice = config.actors.envs == 1 or not collects
    with ExitStack() as closing:
        with _advising_offline(config):
            stepper, pace = closing.enter_context(
                trial(envs, config.agents.policies, config.faults, twice=twice)
            )
        config = _with_fixed_count(config, envs.fixed_count if collects else None)
        roster = _with_inputs(config, learning_roster(config, stepper.roster), learnt)
        if dataset:
            check_fits_env(dataset, env, roster)
        policies = _policies(config, roster)
        stepped = try_a_step(stepper, policies)
        pace = pace._replace(step=stepped.step, wait=stepped.wait)
        try_masks(policies)
        share = hindsight_share(config, stepper, policies)
    eval_envs = envs
    if collects and (config.eval.env != EvalEnvSettings() or config.eval_threads != threads):
        eval_envs, eval_pace = evaluation_envs(config, roster, policies)
        pace = Pace(*map(max, pace, eval_pace))
    return Checked(config, envs if collects else None, eval_envs, roster, policies, pace, share, dataset)


def check_episodes(checked: Checked) -> None:
    """Read a dataset to its end, as `make_plan` does once it knows that the dataset fits in memory."""
    if checked.dataset:
        layout = Layout(checked.policies[DEFAULT_POLICY].views, checked.config.algo.window())
        Recordings(checked.dataset, layout, 1, Deadlines(checked.config, checked.pace).reading)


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


@contextmanager
def _advising_offline(config: Config) -> Iterator[None]:
    """For building an environment, which may be one that a dataset names and this machine lacks."""
    try:
        yield
    except ConfigError as error:
        if config.flow.collects:
            raise
        advice = "An offline run needs an environment only to evaluate; to do without, set eval.episodes=0"
        raise ConfigError(f"{error}\n{advice}") from error


def _with_inputs(config: Config, roster: Roster, learnt: Roster | None) -> Roster:
    roster = with_mask_readings(config, roster, learnt)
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
    if config.flow.collects and actors.threads > actors.envs:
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
