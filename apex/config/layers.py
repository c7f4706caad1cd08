"""Resolves defaults, a preset or file, and overrides into one checked `Config`.

Each layer is flat: dotted keys to values.
"""

import difflib
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from actors.envs.making.registrar import with_module
from actors.settings import EnvSettings, EvalEnvSettings
from apex import presets
from apex.config import stored, yaml_text
from apex.config.algorithm_choice import chosen_algorithm, learning_specs
from apex.config.dataset_keys import (
    DEFAULT_UPDATES,
    check_dataset_keys,
    env_defaults,
    is_offline,
    offline_defaults,
    without_online_defaults,
)
from apex.config.other_files import refuse_other_formats
from apex.config.other_names import our_name
from apex.config.schema import Config, StopSettings
from apex.datasets.places import from_anywhere
from apex.datasets.settings import DataSettings
from apex_plumbing.objects import named
from apex_plumbing.schedule import Schedule
from apex_plumbing.secret_arguments import without_secrets
from apex_plumbing.sections import ConfigError, Section
from learner.registry import BUILT_IN, find_algorithm
from learner.settings import AlgoSettings
from replay_service.data.views import check_view

DEFAULT_STEPS = 200_000

Source = str | os.PathLike[str] | Config | None
Layer = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
} | {"eval.env": EvalEnvSettings}
# Mappings with the user's own keys: set whole, or one key at a time.
OPEN_KEYS = ("views", "env.kwargs", "eval.env.kwargs", "agents.policies", "agents.fixed")
# What a key amounts to with all its entries commented out.
_EMPTY: dict[str, Any] = {key: {} for key in OPEN_KEYS}
_EMPTY |= {key: [] for key in ("env.wrappers", "connectors", "callbacks", "metrics.info", "agents.teams")}
# What may be set when a saved agent is evaluated, besides the entries of these.
_EVALUATION_KEYS: tuple[str, ...] = ("env", "eval.env", "eval.episodes", "eval.max_steps", "metrics.info")
_EVALUATION_KEYS += ("eval.opponent", "eval.random_opening", "agents.fixed", "agents.teams")
_EVALUATION_KEYS += ("eval.threads", "actors.threads")


def load_config(source: Source = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Return the config that `apex.train` would run.

    Args:
        source: a preset's name, the path of a YAML file, a `Config`, or None.
        overrides: dotted keys such as `"replay.alpha"`, or nested sections.

    Raises:
        ConfigError: a key is unknown, has a bad value, or cannot apply.
    """
    data = _read(source)
    later = _flatten(overrides or {})
    with blaming_lines(source, later):
        return _with_env_module(_resolved(_flatten(data), later))


def named_algorithm(source: Source, overrides: Mapping[str, Any]) -> str:
    """The `algo.name` that these give. It may be `auto`, which only an environment settles."""
    return (_flatten(_read(source)) | _flatten(overrides)).get("algo.name", "auto")


def load_stored_config(path: Path, overrides: Mapping[str, Any] | None = None) -> Config:
    """As `load_config`, for the `config.yaml` of a run that goes on."""
    data = _read(path)
    later = _flatten(overrides or {})
    with blaming_lines(path, later):
        return stored_config(data, later)


def stored_config(data: Mapping[str, Any], later: Layer | None = None) -> Config:
    """The config of a run that may be older than some keys, or than their limits."""
    given = _flatten(data)
    name = given.get("algo.name", "auto")
    if later and later.get("algo.name") == "auto":  # A run keeps its algorithm.
        later = later | {"algo.name": name}
    if name == (again := (later or {}).get("algo.name")):  # A class that has been given again.
        name = given["algo.name"] = again
    sections = SECTIONS | {"algo": AlgoSettings if name == "auto" else find_algorithm(name).Settings}
    for section, settings in sections.items():
        values = {
            key: given[dotted] for key in settings.model_fields if (dotted := f"{section}.{key}") in given
        }
        for key, limit in stored.limits_passed(settings, values).items():
            given[f"{section}.{key}"] = limit
            if f"{section}.{key}" not in (later or {}):
                warnings.warn(
                    f"{section}.{key} was {values[key]}, and is now its limit, {limit}", stacklevel=2
                )
    old_algo = {f"algo.{key}": value for key, value in stored.old_algo_values(sections["algo"]).items()}
    return _resolved(given, later or {}, implicit=stored.old_values(given) | old_algo)


def dotted_keys(overrides: Mapping[str, Any]) -> Layer:
    """Overrides may come as nested sections."""
    layer = _flatten(overrides)
    views = layer.pop("views", None) or {}
    return layer | {f"views.{name}": view for name, view in views.items()}


def evaluation_config(data: Mapping[str, Any], overrides: Mapping[str, Any]) -> Config:
    """A checkpoint's settings with `overrides`. Only what an evaluation reads is filled in."""
    later = _flatten(overrides)
    _refuse_unknown([key for key in later if not key.startswith("algo.")], AlgoSettings)
    for key in later:
        if not any(_is_within(key, allowed) for allowed in _EVALUATION_KEYS):
            raise ConfigError(
                f"{key} has no effect on an evaluation, which takes eval.episodes, eval.max_steps, "
                "eval.env.id, eval.env.kwargs, eval.env.wrappers, metrics.info, eval.threads, and in a "
                "game eval.opponent, eval.random_opening, agents.fixed and agents.teams"
            )
    stored_layer = _flatten(data)
    config = _validated(Config, _nest([stored_layer, later]))
    for key, switch in config.unused().items():
        if key in later and switch == "eval.opponent":
            raise ConfigError(f"{key} has no effect without eval.opponent")
    if "actors.threads" in later and config.eval.threads is not None:
        raise ConfigError("actors.threads has no effect on an evaluation that has eval.threads; change that")
    if any(_is_within(key, "env") for key in later):
        before = _validated(Config, _nest([stored_layer]))
        is_hidden = config.eval.env.laid_over(before.env) == config.eval.env.laid_over(config.env)
        if config.env != before.env and is_hidden and not any(_is_within(key, "eval.env") for key in later):
            raise ConfigError(
                "the run's eval.env is laid over that change of env, so change eval.env instead"
            )
    return config


@contextmanager
def blaming_lines(source: Source, overrides: Mapping[str, Any]) -> Iterator[None]:
    """Where an error's line starts with a key that only the user's file set, say where in the file."""
    try:
        yield
    except ConfigError as error:
        if not isinstance(source, str | os.PathLike) or source in presets.paths():
            raise
        lines = yaml_text.key_lines(Path(source))
        overridden = _flatten(overrides)

        def placed(problem: str) -> str:
            key = problem.removeprefix("unknown key ").partition(" ")[0].rstrip(".:").partition("=")[0]
            return (
                f"{source}, line {lines[key]}: {problem}"
                if key in lines and key not in overridden
                else problem
            )

        raise ConfigError("\n".join(map(placed, str(error).split("\n")))) from error.__cause__


def _resolved(earlier: Layer, later: Layer, implicit: Layer | None = None) -> Config:
    """`implicit` takes the place of defaults."""
    given = earlier | later
    name = given.get("algo.name", "auto")
    _refuse_unknown([key for key in given if not key.startswith("algo.")], AlgoSettings)
    earlier = _env_of_dataset(given) | without_online_defaults(earlier, later)
    given = earlier | later
    env = _validated(EnvSettings, _nest([earlier, later])["env"], "env.")
    _warn_of_yes_and_no(env.kwargs, "env.kwargs")
    plain_config = cache(partial(_checked_without_algorithm, _nest([earlier, later])))
    specs = cache(lambda: learning_specs(plain_config()))
    if name == "auto":
        name = chosen_algorithm(plain_config(), specs(), given)
    algorithm = find_algorithm(name)

    if "algo.name" in later:  # A later switch of algorithm drops the keys of the one before.
        others = {f"algo.{key}" for settings in _earlier_settings(earlier) for key in settings.model_fields}
        others -= {f"algo.{key}" for key in algorithm.Settings.model_fields}
        earlier = {key: value for key, value in earlier.items() if key not in others}
    _refuse_unknown(earlier | later, algorithm.Settings)

    defaults = algorithm.defaults(earlier | later) | algorithm.task_defaults(earlier | later, specs)
    defaults |= offline_defaults(given, algorithm.Settings)
    layers = [defaults, implicit or {}, earlier, later, {"algo.name": name}]
    config = _with_a_stop(layers)
    check_dataset_keys(config)
    implied = dict(config.flow.implied)
    for key, switch in config.unused().items():
        asking = later if switch in later else earlier | later
        value = attrgetter(key)(config)
        is_asked = any(_is_within(name, key) for name in asking) and value not in (None, {}, ())
        if is_asked and (key, value) not in implied.items():
            cause = _in_words(switch, attrgetter(switch)(config))
            raise ConfigError(f"{key} has no effect with {cause}: remove it, or change {switch}")
        layers = [{name: layer[name] for name in layer if not _is_within(name, key)} for layer in layers]
    if config.data.path is not None:
        layers.append({"data.path": from_anywhere(config.data.path)})
    return _checked_views(_with_a_stop([*layers, implied]))


def _env_of_dataset(given: Layer) -> Layer:
    """The defaults of `env`. Only a dataset has any, and only for a run that names no environment."""
    path = _validated(DataSettings, {"path": given.get("data.path")}, "data.").path
    if path is None and is_offline(given):
        raise ConfigError("actors.count: should be a whole number above 0, or auto; 0 needs data.path")
    if path is not None and "env.id" not in given:
        return env_defaults(path, given)
    if given.get("env.id") is None and not is_offline(given):
        if "data.share" in given and path is None:
            raise ConfigError("data.path is missing: name a dataset's folder, or its id")
        raise ConfigError(
            "env.id is missing: name a preset, a config file that has one, or env.id=CartPole-v1"
        )
    return {}


def _with_env_module(config: Config) -> Config:
    """`apex eval` and `apex resume` make none of the imports of the script that trained."""
    env = config.env.model_copy(update={"id": config.env.id and with_module(config.env.id)})
    changes: dict[str, Any] = {} if env == config.env else {"env": env}
    if (other := config.eval.env.id) and with_module(other) != other:
        eval_env = config.eval.env.model_copy(update={"id": with_module(other)})
        changes["eval"] = config.eval.model_copy(update={"env": eval_env})
    return config.model_copy(update=changes)


def _checked_without_algorithm(data: dict[str, Any]) -> Config:
    """Refuse what no built-in algorithm would take, before an environment is built to choose one."""
    for key, value in data.get("algo", {}).items():
        owners = [find_algorithm(name).Settings for name in BUILT_IN]
        owners = [settings for settings in owners if key in settings.model_fields]
        if owners and all(stored.problems(settings, {key: value}) for settings in owners):
            _validated(owners[0], {key: value}, "algo.")
    return _checked_views(_validated(Config, data | {"algo": {}}))


def _checked_views(config: Config) -> Config:
    for name, value in config.views.items():
        check_view(name, value)
    return config


def _with_a_stop(layers: list[Layer]) -> Config:
    config = _validated(Config, _nest(layers))
    if config.stop == StopSettings():
        stop = {"stop.env_steps": DEFAULT_STEPS} if config.actors.count else {"stop.updates": DEFAULT_UPDATES}
        return _validated(Config, _nest([*layers, stop]))
    return config


def parse_assignments(assignments: Iterable[str]) -> Layer:
    """Read `KEY=VALUE` words, whose values are YAML."""
    layer: Layer = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (key and equals and text.strip()):
            raise ConfigError(
                f"{assignment!r} should be KEY=VALUE, with no spaces around the = (null unsets a key)"
            )
        if key in layer:
            warnings.warn(f"{key} is given twice; the last value counts", stacklevel=2)
        layer[key] = yaml_text.parse_value(text, key)
    return layer


def _read(source: Source) -> Mapping[str, Any]:
    if isinstance(source, Config):
        return source.model_dump(exclude_unset=True)
    if source is None:
        return {}
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"expected a preset, a path or a Config, not {without_secrets(source)!r:.40}; "
            "a dict goes in `overrides`"
        )
    known = presets.paths()
    if isinstance(source, str) and source in known:
        return yaml_text.read_file(known[source])
    if not Path(source).exists():
        raise ConfigError(
            f"{source} is no preset and no file.{suggestion(str(source), known)} See `apex presets`."
        )
    data = yaml_text.read_file(Path(source))
    refuse_other_formats(data, str(source))
    return data


def _flatten(data: Mapping[str, Any]) -> Layer:
    def entries(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in section.items():
            if key not in SECTIONS:
                yield str(key), named(value) if key == "algo.name" else value
            elif isinstance(value, Mapping | None):
                yield from entries({f"{key}.{name}": item for name, item in (value or {}).items()})
            else:
                example = next(iter(SECTIONS[key].model_fields))
                raise ConfigError(
                    f"{key} is a section, and cannot be {without_secrets(value)!r}: set its keys, such as "
                    f"{key}.{example}"
                )

    layer: Layer = {}
    for key, value in entries(data):
        if key in layer:
            raise ConfigError(f"{key} is given twice")
        if key.count(".") >= yaml_text.MAX_DEPTH:
            raise ConfigError(f"{key:.60}... is nested over the limit of {yaml_text.MAX_DEPTH} levels")
        layer[key] = value
    return layer


def _nest(layers: Iterable[Layer]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for layer in layers:
        for key in sorted(layer, key=lambda key: key.count(".")):
            *parents, name = key.split(".", 2 if key.startswith("agents.") else -1)
            holder = nested
            for parent in parents:
                holder = holder.setdefault(parent, {})
                if not isinstance(holder, dict):
                    raise ConfigError(f"{key}: {parent} is not a mapping")
            holder[name] = _copied(_EMPTY.get(key) if layer[key] is None else layer[key])
    if isinstance(nested.get("views"), dict):
        nested["views"] = {name: _rows(value) for name, value in nested["views"].items() if value is not None}
    return nested


def _copied(value: Any) -> Any:
    """Later layers write into mappings. All else stays the user's own object, as a callback must."""
    return {key: _copied(part) for key, part in value.items()} if type(value) is dict else value


def _rows(value: Any) -> Any:
    """A view is a number of rows, which may be quoted or written as a float, or an import path."""
    return int(float(value)) if re.fullmatch(r"[0-9]{1,9}(\.0*)?", str(value)) else named(value)


def _is_within(key: str, outer: str) -> bool:
    return f"{key}.".startswith(f"{outer}.")


def _in_words(key: str, value: Any) -> str:
    if isinstance(value, Schedule):
        return f"a schedule in {key}"
    return yaml_text.dump({key: value}).strip().replace(": ", "=")


def _earlier_settings(earlier: Layer) -> list[type[AlgoSettings]]:
    name = earlier.get("algo.name", "auto")
    return [find_algorithm(algo).Settings for algo in (BUILT_IN if name == "auto" else [name])]


def _refuse_unknown(keys: Iterable[str], algo: type[AlgoSettings]) -> None:
    known = [name for name in Config.model_fields if name not in SECTIONS]
    known += [
        f"{name}.{key}"
        for name, section in (SECTIONS | {"algo": algo}).items()
        for key in section.model_fields
        if f"{name}.{key}" not in SECTIONS
    ]
    for key in keys:
        if key in known or key.startswith(tuple(f"{prefix}." for prefix in OPEN_KEYS)):
            continue
        section, _, name = key.rpartition(".")
        owners = [
            owner
            for owner in BUILT_IN
            if section == "algo" and name in find_algorithm(owner).Settings.model_fields
        ]
        if owners:
            raise ConfigError(
                f"{key} has no effect with this algo.name; it belongs to {' and '.join(owners)}"
            )
        if hint := our_name(key, None if algo is AlgoSettings else known):
            raise ConfigError(f"unknown key {key}.{hint}")
        if key in SECTIONS or not (moved := [path for path in known if path.endswith(f".{name}")]):
            raise ConfigError(f"unknown key {key}.{suggestion(key, [*known, *SECTIONS])}")
        raise ConfigError(f"unknown key {key}.{suggestion(key, moved, cutoff=0)}")


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    return "".join(f" Did you mean {hit}?" for hit in difflib.get_close_matches(word, list(known), 1, cutoff))


def _validated(model: type[Model], data: Any, prefix: str = "") -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems: dict[str, str] = {}
        for problem in error.errors():
            parts = [*prefix.split(".")[:-1], *map(str, problem["loc"])]
            key = ".".join(parts[: 3 if ".".join(parts[:2]) in SECTIONS else 2])
            message = (
                problem["msg"]
                .removeprefix("Value error, ")
                .removeprefix("Input ")
                .replace("a valid tuple", "a list, like [a, b]")
            )
            got = "" if key in SECTIONS else f" (got {without_secrets(problem['input'])!r:.80})"
            problems.setdefault(key, f"{key}: {message}{got}")
        raise ConfigError("\n".join(problems.values())) from None


def _warn_of_yes_and_no(value: Any, key: str) -> None:
    if isinstance(value, dict):
        for name, part in value.items():
            _warn_of_yes_and_no(part, f"{key}.{name}")
    elif isinstance(value, str) and value.lower() in ("yes", "no", "on", "off"):
        warnings.warn(
            f"{key} is the text {value!r}, which Python counts as true; for a switch, write true or false",
            stacklevel=2,
        )
