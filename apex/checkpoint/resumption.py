"""What a resumed run takes from its checkpoint, checked before anything starts."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from apex.checkpoint.best import BestAgent, read_best
from apex.checkpoint.folder import Saved
from apex.checkpoint.manifest import SavedOpponent, SavedPlay, SavedReplay, Training
from apex.checkpoint.migration import migrate_source
from apex.checkpoint.terms import episodes_digest
from apex.config import yaml_text
from apex.config.decide import decide
from apex.config.layers import flatten
from apex.config.load import load
from apex.config.sameness import are_same
from apex.config.schema import Config
from apex.config.sources import blaming_lines, read_source
from apex.folder.checkpoint_paths import find
from apex.folder.files import publish
from apex.plan.task import Task
from apex.task.look import Look
from apex_plumbing.secret_arguments import variables_digest
from apex_plumbing.sections import ConfigError
from learner.trainer import TrainingState
from replay_service.messages import Weights

_FIXED = (
    "views",
    "init.run",
    "agents.policies",
    "agents.cooperative",
    "env.privileged",
    "env.max_entities",
    "env.picks",
)


@dataclass(frozen=True)
class Resumption:
    """All that a resumed run starts from.

    Attributes:
        states: the learner's, by policy.
        past_weights: those of each past version, by its number.
        baselines: the scores that were made on the episodes which the baselines would play now.
        best_problem, replay_problem: why the best score, or replay, does not come back.
        is_same_task: whether earlier returns compare with those to come.
    """

    saved: Saved
    training: Training
    states: dict[str, TrainingState]
    past_weights: dict[int, dict[str, Weights]]
    baselines: dict[str, SavedPlay]
    best: BestAgent | None
    best_problem: str | None
    replay_problem: str | None
    is_replay_wanted: bool
    is_same_task: bool

    @property
    def replay(self) -> SavedReplay | None:
        """The replay that goes back into the shards."""
        return None if self.replay_problem else self.training.replay

    @property
    def keeps_replay_aside(self) -> bool:
        """Whether there are saved steps that this run cannot use, and that the user has not given up."""
        saved = self.training.replay
        return self.is_replay_wanted and self.replay is None and saved is not None and bool(saved.chunks)


def read_config(run: Path, overrides: Mapping[str, Any]) -> Config:
    """The config with which a run goes on."""
    path = run / "config.yaml"
    if not (path.exists() and path.stat().st_size):
        text = _training(Saved(find(run, "latest"))).config
        warnings.warn(f"{path} is missing or empty, so it is written again from the checkpoint", stacklevel=3)
        try:
            publish(path, text.encode(), durable=True)
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    stored = migrate_source(path, read_source(path))
    with blaming_lines(path, overrides):
        return stored_config(stored, overrides)


def stored_config(stored: Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> Config:
    """A stored config has every value, so no environment is built unless the overrides make one `auto`."""
    overrides = flatten(overrides or {})
    if overrides.get("algo.name") == "auto":  # A run keeps its algorithm.
        del overrides["algo.name"]
    with Look() as look:
        return decide(load(flatten(stored), overrides, is_stored=True), look)


def read_resumption(
    saved: Saved, config: Config, task: Task, opponents: Mapping[str, SavedOpponent]
) -> Resumption:
    manifest = saved.manifest
    training = _training(saved)
    stored = yaml_text.parse(training.config, "the checkpoint's config")
    is_same_algorithm = stored["algo"]["name"] == config.algo.name
    before = stored_config(stored, {"algo.name": config.algo.name} if is_same_algorithm else None)
    _refuse_changes(before, config, task, saved)
    agents = saved.by_policy("agent")
    states = saved.by_policy("learner")
    best, best_problem = read_best(saved.folder.with_name("best"), config, opponents)
    episodes = episodes_digest(config, opponents)
    return Resumption(
        saved=saved,
        training=training,
        states={
            policy: TrainingState(Weights(manifest.versions[policy], arrays), states[policy])
            for policy, arrays in agents.items()
        },
        past_weights={
            version.number: _past_weights(saved, version.number) for version in training.pool.versions
        },
        baselines={name: play for name, play in training.baselines.items() if play.episodes == episodes},
        best=best,
        best_problem=best_problem,
        replay_problem=_replay_problem(training, manifest.env_variables, before, config),
        is_replay_wanted=bool(config.checkpoint.replay or config.flow.why_no_replay),
        is_same_task=best_problem is None and _is_same_env(manifest.env_variables, before, config),
    )


def _refuse_changes(before: Config, config: Config, task: Task, saved: Saved) -> None:
    manifest = saved.manifest
    now = config.model_dump()
    then = before.model_dump()
    if config.cost_keys != before.cost_keys:
        raise ConfigError(
            f"constraints may get other limits in a resume, but its keys stay {before.cost_keys}"
        )
    for key in (*_FIXED, *(f"algo.{name}" for name in config.algo.fixed)):
        section, _, name = key.partition(".")
        if (now[section].get(name) != then[section].get(name)) if name else now[section] != then[section]:
            raise ConfigError(f"{key} cannot change in a resume: what the run has learnt depends on it")
    if task.roster.fixed.keys() != manifest.roster.fixed.keys():
        raise ConfigError(f"agents.fixed must take the same seats in a resume: {list(manifest.roster.fixed)}")
    if task.roster.with_inputs({}, ()).model_dump() != manifest.roster.with_inputs({}, ()).model_dump():
        key, value = ("env.id", config.env.id) if task.eval_envs else ("data.path", config.data.path)
        if config.outside.observation:
            key, value = "outside", "outside.observation and outside.action"
        raise ConfigError(f"{key}: the agents or spaces of {value} are not those that the run learnt")


def _replay_problem(training: Training, variables: str | None, before: Config, config: Config) -> str | None:
    if config.flow.why_no_replay:
        return config.flow.why_no_replay
    if training.replay is None:
        return "none had been saved" if before.checkpoint.replay else "checkpoint.replay was off"
    if not config.checkpoint.replay:
        return "checkpoint.replay is off"
    is_auto = config.checkpoint.replay == "auto"
    if _item_shape(before) != _item_shape(config):
        problem = "the saved replay was cut for another replay.sampling, algo.n_step or sequence length"
        if not is_auto:
            raise ConfigError(f"{problem}. Add checkpoint.replay=false to drop it")
        return problem
    if is_auto and not _is_same_env(variables, before, config):
        return "its steps are of another env or other connectors; checkpoint.replay=true takes such steps too"
    return None


def _is_same_env(variables: str | None, before: Config, config: Config) -> bool:
    has_same_variables = variables == variables_digest(config.env.model_dump())
    return has_same_variables and are_same(_dynamics(before), _dynamics(config))


def _item_shape(config: Config) -> tuple[Any, ...]:
    """What decides the rows that are stored with each item."""
    return config.replay.sampling, replace(config.algo.window(), gamma=0)


def _dynamics(config: Config) -> tuple[Any, ...]:
    """What decides the reward and the next observation that a stored action led to."""
    return config.env.model_dump(), config.connectors


def _past_weights(saved: Saved, number: int) -> dict[str, Weights]:
    return {policy: Weights(0, arrays) for policy, arrays in saved.by_policy(f"past-{number}").items()}


def _training(saved: Saved) -> Training:
    if saved.manifest.training is None:
        raise saved.damaged("it holds the agent alone, and nothing to go on from")
    return saved.manifest.training
