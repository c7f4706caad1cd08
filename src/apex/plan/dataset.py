"""Whether a run's agents can learn from its dataset."""

import warnings
from collections.abc import Mapping

from actors.envs.masks import MASK
from actors.settings import EnvSettings
from apex.datasets.dataset import Dataset
from apex_plumbing.sections import ConfigError
from learner.policy import Policy
from replay_service.data.roster import DEFAULT_POLICY, Roster


def check_fits_env(dataset: Dataset, env: EnvSettings, roster: Roster) -> None:
    if roster.is_game:
        raise ConfigError(
            f"data.path cannot go with {env.id}, which is a game: a dataset holds the episodes of one agent"
        )
    spec = roster.specs[DEFAULT_POLICY]
    dataset.check_spaces(env, spec)
    if spec.mask and not dataset.spec(env).mask:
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
