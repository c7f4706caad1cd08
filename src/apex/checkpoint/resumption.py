"""What a resumed run takes from its checkpoint, checked before anything starts."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from actors.opponents.pool import Pool
from apex.checkpoint.folder import Saved
from apex.checkpoint.manifest import Training
from apex.checkpoint.pool import read_pool
from apex.config import yaml_text
from apex.config.layers import evaluation_config, load_stored_config, stored_config
from apex.config.schema import Config
from apex.folder.checkpoint_paths import MANIFEST, find
from apex.folder.files import publish
from apex.outcome import Score
from apex.plan.plan import Checked
from apex_plumbing.sections import ConfigError
from learner.trainer import TrainingState
from replay_service.messages import Weights


@dataclass(frozen=True)
class Resumption:
    """A problem says why the best score, or replay, does not come back."""

    saved: Saved
    training: Training
    training_state: dict[str, TrainingState]
    best: Score | None
    best_problem: str | None
    replay_problem: str | None
    pool: Pool


def read_config(run: Path, overrides: Mapping[str, Any] | None) -> Config:
    path = run / "config.yaml"
    if path.exists() and path.stat().st_size:
        return load_stored_config(path, overrides)
    text = _training(Saved(find(run, "latest"))).config
    warnings.warn(f"{path} is missing or empty, so it is written again from the checkpoint", stacklevel=3)
    try:
        publish(path, text.encode(), durable=True)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None
    return load_stored_config(path, overrides)


def read_resumption(run: Path, checked: Checked) -> Resumption:
    saved = Saved(find(run, "latest"))
    config = checked.config
    manifest = saved.manifest
    training = _training(saved)
    stored = yaml_text.parse(training.config, "the checkpoint's config")
    is_same_algorithm = stored["algo"]["name"] == config.algo.name
    before = stored_config(stored, {"algo.name": config.algo.name} if is_same_algorithm else None)
    now = config.model_dump()
    then = before.model_dump()
    for key in ("views", "agents.policies", "init.run", *(f"algo.{name}" for name in config.algo.fixed)):
        section, _, name = key.partition(".")
        if (now[section].get(name) != then[section].get(name)) if name else now[section] != then[section]:
            raise ConfigError(f"{key} cannot change in a resume: what the run has learnt depends on it")
    if checked.roster.fixed.keys() != manifest.roster.fixed.keys():
        raise ConfigError(f"agents.fixed must take the same seats in a resume: {list(manifest.roster.fixed)}")
    if checked.roster.with_inputs({}, ()).model_dump() != manifest.roster.with_inputs({}, ()).model_dump():
        key, value = ("env.id", config.env.id) if checked.eval_envs else ("data.path", config.data.path)
        raise ConfigError(f"{key}: the agents or spaces of {value} are not those that the run learnt")

    problem = None
    if not config.flow.keeps_steps:
        problem = f"{config.algo.name} keeps none"
    elif not config.flow.collects:
        problem = "an offline run keeps no live steps"
    elif training.replay is None:
        problem = "checkpoint.replay was off"
    elif not config.checkpoint.replay:
        problem = "checkpoint.replay is off"
    elif (config.replay.sampling, replace(config.algo.window(), gamma=0)) != (
        before.replay.sampling,
        replace(before.algo.window(), gamma=0),
    ):
        raise ConfigError(
            "the saved replay was cut for another replay.sampling, algo.n_step or sequence length. "
            "Add checkpoint.replay=false to drop it"
        )

    agents = saved.by_policy("agent")
    states = saved.by_policy("learner")
    training_state = {
        name: TrainingState(Weights(manifest.versions[name], agents[name]), states[name]) for name in agents
    }
    best, best_problem = _best(run / "checkpoints" / "best", config)
    size = config.agents.past_versions if config.agents.past else len(training.pool.versions)
    pool = read_pool(saved, training.pool, size)
    return Resumption(saved, training, training_state, best, best_problem, problem, pool)


def _training(saved: Saved) -> Training:
    if saved.manifest.training is None:
        raise saved.damaged("it holds the agent alone, and nothing to go on from")
    return saved.manifest.training


def _best(folder: Path, config: Config) -> tuple[Score | None, str | None]:
    """The score that an agent must beat to become the best, or why there is none."""
    if not (folder / MANIFEST).exists():
        return None, None
    try:
        saved = Saved(folder)
        saved.content("agent")  # A score counts only with its agent.
    except ConfigError as error:
        cause = str(error).partition("\n")[0]
        return None, f"{cause}, so the next evaluated agent becomes the best"
    best = saved.manifest
    if _terms(evaluation_config(best.settings(), {})) != _terms(config):
        cause = "it was for another env, opponent, eval.metric or eval.max_steps"
        return None, f"{cause}, so the next evaluated agent becomes the best"
    return None if best.eval_return is None else Score(best.eval_return, best.eval_metric), None


def _terms(config: Config) -> tuple[Any, ...]:
    """What a score depends on, besides the agent."""
    env = yaml_text.dump(config.eval.env.laid_over(config.env).model_dump())
    opponents = (config.eval.opponent, config.eval.random_opening, config.agents.fixed, config.agents.teams)
    return env, opponents, config.eval.metric, config.eval.max_steps
