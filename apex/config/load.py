"""Merges the overrides into a preset or file, and checks each value. It builds and opens nothing."""

import warnings
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from actors.envs.making.registrar import with_module
from apex.config.keys import owners, refuse_unknown, validated
from apex.config.layers import SECTIONS, Layer, merged, nest, without
from apex.config.retired import refuse_retired
from apex.config.schema import Config
from apex_plumbing.sections import ConfigError
from learner.registry import BUILT_IN, find_algorithm
from learner.settings import AlgoSettings
from replay_service.data.views import check_view


class Loaded(NamedTuple):
    """What a user asks for, before anything is decided.

    Attributes:
        base: the keys of the preset, file or `Config` that the user starts from.
        overrides: the keys of the command line, or of the argument `overrides`.
        asked: the overrides laid over the base, less the keys that are `auto`.
        config: `asked`, validated. A key that is `auto` has its field's plain default.
        is_stored: the base is a run's own config, which spells out every default that the run got.
    """

    base: Layer
    overrides: Layer
    asked: Layer
    config: Config
    is_stored: bool


def load(base: Layer, overrides: Layer, *, is_stored: bool = False) -> Loaded:
    asked = merged(base, overrides)
    refuse_retired(asked)
    refuse_unknown(key for key in asked if not key.startswith("algo."))
    asked = _without_autos(asked, algo=None)
    config = as_config(without(asked, ["algo"]))
    loaded = Loaded(base, overrides, asked, config, is_stored)
    if asked.get("algo.name", "auto") != "auto":
        loaded = with_algorithm(loaded, asked["algo.name"])
    else:
        _refuse_what_no_algorithm_takes(asked)
    for name, view in config.views.items():
        check_view(name, view)
    _warn_of_yes_and_no(config.env.kwargs, "env.kwargs")
    return loaded


def with_algorithm(loaded: Loaded, name: str) -> Loaded:
    """Check the `algo` section, whose keys are known only once the algorithm is."""
    settings = find_algorithm(name).Settings
    known = {f"algo.{key}" for key in settings.model_fields}
    replaced = _keys_of_replaced_algorithm(loaded)
    unset = [key for key in replaced & known if key in loaded.asked and loaded.asked[key] is None]
    needed = [key for key in unset if _error(settings, key, None)]  # As R2D2 needs an `algo.lstm`.
    asked = without(loaded.asked, [*(replaced - known), *needed])
    refuse_unknown(asked, settings)
    asked = _without_autos(asked, settings)
    return loaded._replace(asked=asked, config=as_config(asked | {"algo.name": name}))


def as_config(layer: Layer) -> Config:
    return validated(Config, nest({"env.id": None} | layer))


def with_env_modules(layer: Layer) -> Layer:
    """Name the module that registered an id, since `apex eval` and `apex resume` must import it too."""
    ids = [key for key in ("env.id", "eval.env.id") if type(layer.get(key)) is str]
    return layer | {key: with_module(layer[key]) for key in ids}


def _keys_of_replaced_algorithm(loaded: Loaded) -> set[str]:
    """If the overrides name another algorithm than the preset or file, that one's keys may be dropped."""
    before = loaded.base.get("algo.name", "auto")
    if loaded.overrides.get("algo.name", before) == before:
        return set()
    names = BUILT_IN if before == "auto" else [before]
    keys = {f"algo.{key}" for name in names for key in find_algorithm(name).Settings.model_fields}
    return keys - loaded.overrides.keys()


def _without_autos(asked: Layer, algo: type[AlgoSettings] | None) -> Layer:
    """Typing `auto` leaves a key to its default, unless the word is a value of its own there, as in text."""
    autos = []
    for key, value in asked.items():
        section, _, name = key.rpartition(".")
        model = {"": Config, **SECTIONS, "algo": algo}.get(section)
        if model and isinstance(value, str) and value == "auto":
            field = model.model_fields[name]
            if field.default == "auto" or not _takes_auto(field.rebuild_annotation()):
                autos.append(key)
    return without(asked, autos)


def _takes_auto(annotation: Any) -> bool:
    try:
        TypeAdapter(annotation).validate_python("auto")
    except ValidationError:
        return False
    return True


def _refuse_what_no_algorithm_takes(asked: Layer) -> None:
    """Choosing the algorithm builds an environment, and a bad value should not have to wait for that."""
    for key, value in asked.items():
        errors = [_error(find_algorithm(name).Settings, key, value) for name in owners(key)]
        if errors and all(error.startswith(f"{key}:") for error in errors):
            raise ConfigError(errors[0])


def _error(settings: type[AlgoSettings], key: str, value: Any) -> str:
    try:
        validated(settings, nest(_without_autos({key: value}, settings)).get("algo", {}), "algo.")
    except ConfigError as error:
        return str(error)
    return ""


def _warn_of_yes_and_no(value: Any, key: str) -> None:
    if isinstance(value, dict):
        for name, part in value.items():
            _warn_of_yes_and_no(part, f"{key}.{name}")
    elif isinstance(value, str) and value.lower() in ("yes", "no", "on", "off"):
        warnings.warn(
            f"{key} is the text {value!r}, which Python counts as true; for a switch, write true or false",
            stacklevel=2,
        )
