"""What a score depends on, besides who plays."""

from collections.abc import Mapping
from typing import Any

from apex.checkpoint.manifest import SavedOpponent
from apex.config.sameness import fingerprint
from apex.config.schema import Config
from apex_plumbing.secret_arguments import variables_digest


def rules_of_play(config: Config, opponents: Mapping[str, SavedOpponent]) -> tuple[Any, ...]:
    """How an evaluation's episodes go. Another run's agent counts by its weights, and not by its path."""
    env = config.eval.env.laid_over(config.env).model_dump()
    players = {f"agents.fixed.{seats}": player for seats, player in config.agents.fixed.items()}
    players |= {"eval.opponent": config.eval.opponent or ""}
    players |= {key: opponent.folder for key, opponent in opponents.items()}
    return env, players, config.eval.random_opening, config.agents.teams, config.eval.max_steps


def eval_variables(config: Config) -> str | None:
    """A digest of the `${env:NAME}` values that the evaluation's environment gets."""
    return variables_digest(config.eval.env.laid_over(config.env).model_dump())


def episodes_digest(config: Config, opponents: Mapping[str, SavedOpponent]) -> str:
    """Names the episodes of `eval.seed`, in any run. Without that, it names those of this run's baselines."""
    seeds = (config.eval.seed, config.baseline_seed)
    return fingerprint(
        [rules_of_play(config, opponents), eval_variables(config), config.eval.episodes, seeds]
    )
