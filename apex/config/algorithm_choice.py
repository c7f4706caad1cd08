"""Chooses the algorithm of a config that names none. See docs/algorithms.md#the-default."""

import json
import warnings
from collections.abc import Collection
from pathlib import Path

from actors.envs.games.agent_names import pattern_for
from actors.envs.making.factory import EnvFactory
from apex.config.schema import Config
from apex.datasets.dataset import Dataset
from apex.folder.checkpoint_paths import MANIFEST, find
from apex.trial import trial
from apex_plumbing.sections import ConfigError
from learner.registry import ANY_ACTIONS, default_algorithms
from replay_service.data.spec import Spec


def chosen_algorithm(config: Config, specs: list[Spec], given_keys: Collection[str]) -> str:
    """`config` has all but its `algo` section, whose keys are among `given_keys`."""
    choices = set(map(default_algorithms, specs))
    suited = choices.pop() if len(choices) == 1 else ANY_ACTIONS
    if suited == ANY_ACTIONS:
        return suited.usual
    if config.init.run is not None:
        earlier = _algorithm_of(config.init.run)
        if earlier == ANY_ACTIONS.usual and any(spec.joint_mask for spec in specs):
            return earlier  # It has read the mask by element, and no other algorithm can.
        return suited.usual if earlier == suited.usual else suited.classic
    if config.actors.count == 0:  # The offline defaults were tuned on it.
        return suited.classic
    if keys := [key for key in suited.classic_keys if key in given_keys]:
        warnings.warn(
            f"algo.name is {suited.classic}, since the default, {suited.usual}, lacks {' and '.join(keys)} "
            "or gives it another meaning. Set algo.name to choose for yourself",
            stacklevel=2,
        )
        return suited.classic
    return suited.usual


def learning_specs(config: Config) -> list[Spec]:
    """The spaces of the agents that learn, from the dataset of an offline run or else an environment."""
    if config.data.path is not None and config.actors.count == 0:
        spec = Dataset(config.data.path).spec(config.env)
        return [spec.with_mask(spec.mask, joint=True)]
    with trial(EnvFactory(config.env), {}, config.faults, twice=False) as (stepper, _):
        seats = stepper.roster.seats
    learning = [spec for seat, spec in seats.items() if pattern_for(seat, config.agents.fixed) is None]
    return learning or list(seats.values())


def _algorithm_of(run: str) -> str:
    try:
        manifest = find(Path(run).expanduser(), "best") / MANIFEST
    except ConfigError as error:
        advice = "If it is on a cluster's head alone, give its algo.name"
        raise ConfigError(f"init.run: cannot start from {run}: {error}. {advice}") from error
    try:
        return str(json.loads(manifest.read_bytes())["algo"]["name"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"init.run: cannot start from {run}: {manifest} is damaged: {error}") from error
