"""The settings of an evaluation: a checkpoint's, with the few overrides that can change one."""

from collections.abc import Mapping
from typing import Any

from apex.config.keys import refuse_unknown
from apex.config.layers import flatten, is_within, merged, sets
from apex.config.load import as_config
from apex.config.schema import Config
from apex_plumbing.sections import ConfigError

_KEYS = (
    *("env", "eval.env", "eval.episodes", "eval.max_steps", "metrics.info"),
    *("eval.opponent", "eval.random_opening", "agents.fixed", "agents.teams"),
    *("eval.seed", "eval.baselines", "eval.threads", "actors.threads"),
)


def evaluation_config(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """Only what an evaluation reads is filled in."""
    later = flatten(overrides)
    refuse_unknown(key for key in later if not key.startswith("algo."))
    for key in later:
        if not any(is_within(key, allowed) for allowed in _KEYS):
            raise ConfigError(
                f"{key} has no effect on an evaluation, which takes eval.episodes, eval.max_steps, "
                "eval.seed, eval.baselines, eval.env.id, eval.env.kwargs, eval.env.wrappers, metrics.info, "
                "eval.threads, and in a game eval.opponent, eval.random_opening, agents.fixed and "
                "agents.teams"
            )
    stored = flatten(data)
    config = as_config(merged(stored, later))
    for key, switch in config.unused().items():
        if key in later and switch == "eval.opponent":
            raise ConfigError(f"{key} has no effect without eval.opponent")
    if "actors.threads" in later and config.eval.threads is not None:
        raise ConfigError("actors.threads has no effect on an evaluation that has eval.threads; change that")
    before = as_config(stored).env
    is_hidden = config.eval.env.laid_over(before) == config.eval.env.laid_over(config.env)
    if config.env != before and is_hidden and not sets(later, "eval.env"):
        raise ConfigError("the run's eval.env is laid over that change of env, so change eval.env instead")
    return config
