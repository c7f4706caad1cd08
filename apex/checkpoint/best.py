"""A run's best agent so far, and the terms on which another may take its place."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from apex.checkpoint.folder import Saved
from apex.checkpoint.manifest import SavedOpponent
from apex.checkpoint.terms import eval_variables, rules_of_play
from apex.config.evaluation import evaluation_config
from apex.config.sameness import are_same
from apex.config.schema import Config
from apex.folder.checkpoint_paths import MANIFEST
from apex.outcome import Score
from apex_plumbing.sections import ConfigError

_MEASURING = ("episodes", "seed", "confirm")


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
    has_same_rules = are_same(rules_of_play(then, best.opponents), rules_of_play(config, opponents))
    has_same_variables = eval_variables(config) == best.eval_variables
    if not (has_same_rules and has_same_variables and best.eval.metric == config.eval.metric):
        return None, "it was for another env, opponent, eval.metric or eval.max_steps"
    if best.constraints != config.constraints:
        return None, "it was under other limits"
    # A luckier way of measuring would beat it with a worse agent, and a sounder one not with a better.
    is_measured_alike = all(getattr(best.eval, key) == getattr(config.eval, key) for key in _MEASURING)
    if config.eval.episodes and not is_measured_alike:
        return None, "it was for another eval.episodes, eval.seed or eval.confirm"
    return BestAgent(Score(best.eval_return, best.eval_metric, best.eval_excess), best.updates), None
