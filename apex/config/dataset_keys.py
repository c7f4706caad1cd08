"""What `data.path` means for the other keys: the environment that it names, and what cannot go with it."""

import warnings
from typing import Any

from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex.datasets.env_spec import as_settings
from apex.datasets.known_envs import UnknownEnv
from apex_plumbing.sections import ConfigError


def env_of_dataset(dataset: Dataset, config: Config) -> dict[str, Any]:
    """The keys that build the dataset's environment. An offline run can do without one."""
    spec = dataset.env_spec or dataset.eval_env_spec
    evaluates_in_it = config.eval.env.id is None and config.eval.episodes > 0
    try:
        return as_settings(spec, dataset.eval_env_spec if evaluates_in_it else None)
    except UnknownEnv as error:
        cause = f"the dataset {dataset.path} {error}"
        advice = "give env.id, with any env.kwargs and env.wrappers"
        if not config.is_offline:
            raise ConfigError(f"env.id is missing, and {cause}; {advice}") from None
        if spec and evaluates_in_it:
            warnings.warn(f"there are no evaluations, since {cause}. To have them, {advice}", stacklevel=2)
    return {}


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
    can_play_greedily = config.outside.address is not None
    if config.eval.episodes and not can_play_greedily and config.eval.env.laid_over(config.env).id is None:
        raise ConfigError(
            f"eval.episodes={config.eval.episodes} needs an environment, and the dataset {config.data.path} "
            "names none that it may pick: give env.id"
        )
