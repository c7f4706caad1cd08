"""A run's best agent so far, and the terms on which another may take its place."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from apex.checkpoint.folder import Saved
from apex.checkpoint.manifest import SavedOpponent
from apex.config.evaluation import evaluation_config
from apex.config.sameness import are_same
from apex.config.schema import Config
from apex.folder.checkpoint_paths import MANIFEST
from apex.outcome import Score
from apex_plumbing.secret_arguments import variables_digest
from apex_plumbing.sections import ConfigError


class BestAgent(NamedTuple):
    score: Score
    updates: int


def read_best(
    folder: Path, config: Config, opponents: Mapping[str, SavedOpponent]
) -> tuple[BestAgent | None, str | None]:
    """The agent that a resumed run must beat. If there is one whose score cannot count, say why."""
    if not (folder / MANIFEST).exists():
        return None, None
    try:
        saved = Saved(folder)
        saved.content("agent")  # A score counts only with its agent.
    except ConfigError as error:
        return None, str(error).partition("\n")[0]
    best = saved.manifest
    if best.eval_return is None:
        return None, "its agent has none"
    then = evaluation_config(best.settings(), {})
    variables = variables_digest(config.eval.env.laid_over(config.env).model_dump())
    if variables != best.eval_variables or not are_same(
        _terms(then, best.opponents), _terms(config, opponents)
    ):
        return None, "it was for another env, opponent, eval.metric or eval.max_steps"
    # A luckier way of measuring would beat it with a worse agent, and a sounder one not with a better.
    is_measured_alike = (best.eval.episodes, best.eval.confirm) == (config.eval.episodes, config.eval.confirm)
    if config.eval.episodes and not is_measured_alike:
        return None, "it was for another eval.episodes or eval.confirm"
    return BestAgent(Score(best.eval_return, best.eval_metric), best.updates), None


def _terms(config: Config, opponents: Mapping[str, SavedOpponent]) -> tuple[Any, ...]:
    """What a score depends on, besides the agent. Another run's agent counts by its weights, not its path."""
    env = config.eval.env.laid_over(config.env).model_dump()
    players = {f"agents.fixed.{seats}": player for seats, player in config.agents.fixed.items()}
    players |= {"eval.opponent": config.eval.opponent or ""}
    players |= {key: opponent.folder for key, opponent in opponents.items()}
    return (
        env,
        players,
        config.eval.random_opening,
        config.agents.teams,
        config.eval.metric,
        config.eval.max_steps,
    )
