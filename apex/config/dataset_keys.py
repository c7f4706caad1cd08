"""What `data.path` means for the other keys: the defaults that it changes, and what cannot go with it."""

import warnings
from collections.abc import Mapping
from typing import Any

from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex.datasets.env_spec import as_settings
from apex.datasets.known_envs import UnknownEnv
from apex_plumbing.sections import ConfigError
from learner.settings import AlgoSettings

DEFAULT_UPDATES = 50_000
_ONLINE_DEFAULTS = {"algo.imitation": 0, "stop.updates": None}


def is_offline(given: Mapping[str, Any]) -> bool:
    return given.get("actors.count") in (0, "0") and given["actors.count"] is not False


def env_defaults(path: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The environment of a run that names none: the dataset's, which an offline run can do without."""
    dataset = Dataset(path)
    spec = dataset.env_spec or dataset.eval_env_spec
    evaluates_in_it = given.get("eval.env.id") is None and given.get("eval.episodes") not in (0, "0")
    try:
        return as_settings(spec, dataset.eval_env_spec if evaluates_in_it else None)
    except UnknownEnv as error:
        advice = "give env.id, with any env.kwargs and env.wrappers"
        if not is_offline(given):
            raise ConfigError(f"env.id is missing, and the dataset {path} {error}; {advice}") from None
        if spec and evaluates_in_it:
            warnings.warn(
                f"there are no evaluations, since the dataset {path} {error}. To have them, {advice}",
                stacklevel=2,
            )
    return {"env.id": None}


def offline_defaults(given: Mapping[str, Any], algo: type[AlgoSettings]) -> dict[str, Any]:
    if not is_offline(given):
        return {}
    defaults: dict[str, Any] = {}
    if "imitation" in algo.model_fields:
        defaults["algo.imitation"] = 1
    if given.get("stop.seconds") is None:
        defaults["stop.updates"] = DEFAULT_UPDATES
    if given["env.id"] is None and given.get("eval.env.id") is None:
        defaults["eval.episodes"] = 0
    return defaults


def without_online_defaults(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """A saved config spells out its defaults. One that is now taken offline gets `offline_defaults`."""
    is_taken_offline = is_offline(later) and not is_offline(earlier)
    dropped = _ONLINE_DEFAULTS.items() if is_taken_offline else ()
    return {key: value for key, value in earlier.items() if (key, value) not in dropped}


def check_dataset_keys(config: Config) -> None:
    if config.data.path is None:
        return
    if config.algo.on_policy():
        raise ConfigError(
            f"data.path cannot go with algo.name={config.algo.name}, which learns only from the steps that "
            "it has just taken; use an algorithm with replay, such as dqn or sac"
        )
    if config.connectors:
        raise ConfigError(
            "data.path cannot go with connectors: a dataset has the actions that the environment took, and "
            "the policy's cannot be told from those. Make the connectors a wrapper of the environment"
        )
    if config.eval.episodes and config.eval.env.laid_over(config.env).id is None:
        raise ConfigError(
            f"eval.episodes={config.eval.episodes} needs an environment, and the dataset {config.data.path} "
            "names none that it may pick: give env.id"
        )
