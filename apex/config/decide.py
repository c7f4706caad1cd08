"""Gives each key that is `auto` its value, from the other values and from the task.

No default depends on whether a key was typed, so typing a default changes nothing. Sizes that follow the
machine, such as `actors.count`, stay `auto` until `make_plan`, since a run may resume on another machine.
"""

import json
import warnings
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol

from actors.envs.making import envpool_envs
from apex.config import yaml_text
from apex.config.dataset_keys import check_dataset_keys, env_of_dataset
from apex.config.layers import Layer, flatten, merged, sets, without
from apex.config.load import Loaded, as_config, with_algorithm
from apex.config.retired import RETIRED, replacement
from apex.config.schema import Config, StopSettings
from apex.datasets.dataset import Dataset
from apex.datasets.places import from_anywhere
from apex.folder.checkpoint_paths import MANIFEST, find
from apex_plumbing.schedule import Schedule
from apex_plumbing.sections import ConfigError
from learner.registry import ANY_ACTIONS, default_algorithms, find_algorithm
from replay_service.data.spec import Spec

DEFAULT_STEPS = 200_000
_STEPS_OF_EACH = 1000  # With fewer, an environment among very many might never finish an episode.
DEFAULT_UPDATES = 50_000
_ONLINE_DEFAULTS = {"algo.imitation": 0, "stop.updates": None}


class TaskFacts(Protocol):
    """What a decision may ask about the task. `apex.task.look.Look` answers."""

    def dataset(self, path: str) -> Dataset: ...

    def specs(self, config: Config) -> list[Spec]: ...


def decide(loaded: Loaded, task: TaskFacts) -> Config:
    """Gather the defaults, lay what was asked over them, and take out what cannot apply.

    It asks about the `task` only where a value depends on it.
    """
    # The environment comes first, since the algorithm follows from it, and the other defaults from both.
    defaults = _environment(loaded, task)
    with_env = as_config(merged(defaults, without(loaded.asked, ["algo"])))
    if _has_privileged_state(with_env, task) and not sets(loaded.asked, "env.privileged"):
        defaults["env.privileged"] = [envpool_envs.PRIVILEGED]
    if loaded.config.algo.name == "auto":
        defaults["algo.name"] = _algorithm(
            with_env, task.specs(with_env), bool(loaded.asked.get("algo.lstm"))
        )
        loaded = with_algorithm(loaded, defaults["algo.name"])
    if loaded.is_stored:
        loaded = _without_online_defaults(loaded)
    defaults |= {
        key: value
        for key, value in _algorithm_defaults(loaded, partial(task.specs, with_env)).items()
        if key not in loaded.asked
    }
    if with_env.is_offline:
        defaults |= _offline_defaults(with_env, loaded)

    # Only a config with all its values can tell which keys cannot apply, so a draft comes first.
    draft = _config_from(defaults, loaded.asked)
    check_dataset_keys(draft)
    config = _with_budget(_without_unused(draft, defaults, loaded), loaded)
    return config.remembering(_decided_values(config, draft, loaded))


def _environment(loaded: Loaded, task: TaskFacts) -> Layer:
    """A run that names no environment takes its dataset's."""
    config = loaded.config
    if config.data.path is None and config.is_offline:
        raise ConfigError("actors.count: should be a whole number above 0, or auto; 0 needs data.path")
    if config.outside.address is not None:
        _check_outside(config)
        return {}
    if config.data.path is not None and "env.id" not in loaded.asked:
        return env_of_dataset(task.dataset(config.data.path), config)
    if config.env.id is None and not config.is_offline:
        if config.data.path is None and loaded.asked.get("algo.imitation"):
            raise ConfigError("data.path is missing: name a dataset's folder, or its id")
        raise ConfigError(
            "env.id is missing: name a preset, a config file that has one, or env.id=CartPole-v1"
        )
    return {}


def _has_privileged_state(config: Config, task: TaskFacts) -> bool:
    """An agent that acted on it would be of no use on the real robot."""
    if not (config.env.id or "").startswith(envpool_envs.PREFIX):
        return False
    return any(leaf.path == (envpool_envs.PRIVILEGED,) for leaf in task.specs(config)[0].observation)


def _check_outside(config: Config) -> None:
    outside = config.outside
    if config.is_offline:
        raise ConfigError("outside.address needs workers to answer the simulators, and actors.count is 0")
    if config.env.id is None and not (outside.observation and outside.action):
        raise ConfigError(
            "outside.address needs the spaces: give env.id, or both outside.observation and outside.action, "
            "as in 'outside.action={type: Discrete, n: 4}'"
        )


def _algorithm(config: Config, specs: list[Spec], has_memory: bool) -> str:
    """See docs/algorithms.md#the-default."""
    choices = set(map(default_algorithms, specs))
    suited = choices.pop() if len(choices) == 1 else ANY_ACTIONS
    if suited == ANY_ACTIONS:
        return ANY_ACTIONS.usual
    plain = suited.usual if has_memory else suited.classic
    if config.init.run is not None:
        earlier = _algorithm_of(config.init.run)
        return earlier if earlier in (suited.usual, ANY_ACTIONS.usual) else plain
    if config.is_offline:  # The offline defaults were tuned on the classic algorithms.
        return plain
    lacks_a_critic = config.agents.cooperative and not find_algorithm(suited.usual).Settings.has_critic
    return ANY_ACTIONS.usual if lacks_a_critic else suited.usual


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


def _algorithm_defaults(loaded: Loaded, specs: Callable[[], list[Spec]]) -> Layer:
    """The algorithm's hook gets validated values, so that a number in quotes is a number there."""
    algo = loaded.config.algo
    values = flatten(loaded.config.model_dump())
    given = {key: values.get(key, value) for key, value in loaded.asked.items()}
    algorithm = find_algorithm(algo.name)
    defaults = algorithm.defaults(given) | algorithm.defaults_for_spaces(given, specs)
    for key in RETIRED:
        if key in defaults and not loaded.is_stored:  # A stored config has the values that the hook gave.
            instead = replacement(key, values | defaults)
            advice = f"return {instead} in its place" if instead else "remove it"
            raise ConfigError(f"`defaults` of {algo.name} returns {key}, which is no longer a key: {advice}")
    for key in RETIRED.keys() & values.keys():
        warnings.warn(
            f"the settings of {algo.name} declare {key}, which apex-rl no longer reads", stacklevel=2
        )
    return without(defaults, RETIRED)


def _without_online_defaults(loaded: Loaded) -> Loaded:
    """A stored config spells out its defaults. If the overrides take it offline, it gets the offline ones."""
    if not loaded.config.is_offline or loaded.base.get("actors.count") == 0:
        return loaded
    spelt_out = {key for key, value in _ONLINE_DEFAULTS.items() if loaded.base.get(key) == value}
    return loaded._replace(asked=without(loaded.asked, spelt_out - loaded.overrides.keys()))


def _offline_defaults(config: Config, loaded: Loaded) -> Layer:
    defaults: Layer = {}
    if "imitation" in type(loaded.config.algo).model_fields:
        defaults["algo.imitation"] = 1
    if config.stop.seconds is None:
        defaults["stop.updates"] = DEFAULT_UPDATES
    if config.eval.env.laid_over(config.env).id is None:
        defaults["eval.episodes"] = 0
    return defaults


def _config_from(defaults: Layer, asked: Layer) -> Config:
    """A run that would have no stop at all gets the default one."""
    layer = merged(defaults, asked)
    config = as_config(layer)
    if config.stop != StopSettings():
        return config
    steps = max(DEFAULT_STEPS, _STEPS_OF_EACH * config.actors.envs * (config.actors.threads == 1))
    stop = {"stop.updates": DEFAULT_UPDATES} if config.is_offline else {"stop.env_steps": steps}
    return as_config(layer | stop)


def _without_unused(draft: Config, defaults: Layer, loaded: Loaded) -> Config:
    """The draft, made again without the keys that cannot apply. One that asks for something is refused."""
    unused = draft.unused()
    implied = dict(draft.flow.implied)
    asked = without(loaded.asked, unused)
    if draft.data.path is not None:
        asked["data.path"] = from_anywhere(draft.data.path)
    config = _config_from(without(defaults, unused) | implied, asked)

    # A value asks for nothing if it is empty, or is what the key gets anyway, or would get if it applied.
    if_they_applied = _config_from(defaults | implied, asked)
    for key, switch in unused.items():
        value_in = attrgetter(key)
        asks_nothing = value_in(draft) in (None, {}, (), value_in(config), value_in(if_they_applied))
        if sets(loaded.asked, key) and not (asks_nothing or _is_switched_off(loaded, key, switch)):
            cause = yaml_text.dump({switch: attrgetter(switch)(draft)}).strip().replace(": ", "=")
            raise ConfigError(f"{key} has no effect with {cause}: remove it, or change {switch}")
    return config


def _is_switched_off(loaded: Loaded, key: str, switch: str) -> bool:
    """The overrides may flip a switch on a preset or file, whose keys behind that switch are then dropped."""
    return switch in loaded.overrides and not sets(loaded.overrides, key)


def _with_budget(config: Config, loaded: Loaded) -> Config:
    """Tell each schedule what its shares are shares of. With no budget, a default one stays at its start."""
    stop = f"stop.{config.budget_key}"
    for section in "algo", "replay":
        settings = getattr(config, section)
        changes: dict[str, Any] = {}
        for name, value in settings:
            if isinstance(value, Schedule) and value.has_shares:
                key = f"{section}.{name}"
                if config.budget is None and key in loaded.asked and not _is_switched_off(loaded, key, stop):
                    raise ConfigError(f"{key} has a schedule in shares of {stop}, which is not set")
                changes[name] = float(value) if config.budget is None else value.over(config.budget)
        config = config.model_copy(update={section: settings.model_copy(update=changes)})
    return config


def _decided_values(config: Config, draft: Config, loaded: Loaded) -> Layer:
    """All but what was asked for and kept. If the config is loaded again, these are decided anew."""
    values = flatten(config.model_dump())
    before = flatten(draft.model_dump())
    dropped = [key for key in draft.unused() if values[key] != before[key]]
    kept = without(loaded.asked, dropped)
    return {key: value for key, value in values.items() if not sets(kept, key)}
