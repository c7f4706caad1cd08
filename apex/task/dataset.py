"""Whether a run's agents can learn from its dataset."""

import inspect
import warnings
from collections.abc import Mapping

from actors.envs.reading.masks import MASK
from actors.settings import EnvSettings
from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex_plumbing.sections import ConfigError
from learner.algorithm import Algorithm
from learner.policy import Policy
from learner.registry import BUILT_IN, find_algorithm
from learner.settings import ValueSettings
from replay_service.data.roster import DEFAULT_POLICY, Roster


def check_fits_env(dataset: Dataset, env: EnvSettings, roster: Roster) -> None:
    if roster.is_game:
        raise ConfigError(
            f"data.path cannot go with {env.id}, which is a game: a dataset holds the episodes of one agent"
        )
    spec = roster.specs[DEFAULT_POLICY]
    dataset.check_spaces(env, spec)
    if spec.mask and not spec.is_mask_optional and not dataset.spec(env).mask:
        warnings.warn(
            f"{env.id} gives action masks, and the dataset {dataset.path} has no infos/{MASK}, so in its "
            "steps every action counts as legal",
            stacklevel=3,
        )


def check_fits_policies(policies: Mapping[str, Policy]) -> None:
    for policy in policies.values():
        if policy.stored_notes:
            raise ConfigError(
                f"data.path cannot go with algo.name={policy.settings.name}: its policy's stored_notes "
                f"({', '.join(policy.stored_notes)}) are not in a dataset"
            )


def check_offline_imitation(config: Config) -> None:
    algo = config.algo
    if not hasattr(algo, "imitation"):
        warnings.warn(
            f"{algo.name} has no algo.imitation, so nothing pulls it towards the dataset's actions, "
            "and offline it may come to prefer actions that nobody has tried",
            stacklevel=3,
        )


def check_imitation(config: Config) -> None:
    """Warn where a user's algorithm has the key, and seems not to apply it."""
    algo = config.algo
    if isinstance(algo, ValueSettings) and algo.imitation and _ignores_imitation(find_algorithm(algo.name)):
        warnings.warn(
            f"algo.imitation={algo.imitation:g} seems to have no effect: the `update` of {algo.name} "
            "neither reads `settings.imitation` nor calls `super().update`",
            stacklevel=3,
        )


def _ignores_imitation(algorithm: type[Algorithm]) -> bool:
    """Its settings may have inherited the key, and its `update` none of the code that applies it."""
    if any(algorithm.update is find_algorithm(name).update for name in BUILT_IN):
        return False
    code = getattr(inspect.unwrap(algorithm.update), "__code__", None)
    return code is None or not {"imitation", "super"} & set(code.co_names)
