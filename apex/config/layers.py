"""A layer is a flat mapping of dotted keys to values: a file's, the command line's, or the defaults."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from actors.settings import EvalEnvSettings
from apex.config import yaml_text
from apex.config.schema import Config
from apex_plumbing.objects import named
from apex_plumbing.secret_arguments import without_secrets
from apex_plumbing.sections import ConfigError, Section

Layer = dict[str, Any]

SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Config.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
} | {"eval.env": EvalEnvSettings}
# Mappings with the user's own keys: set whole, or one key at a time.
OPEN_KEYS = (
    "views",
    "constraints",
    "env.kwargs",
    "eval.env.kwargs",
    "agents.policies",
    "agents.fixed",
    "outside.observation",
    "outside.action",
)
# YAML reads a key whose entries are all commented out as null. That stands for these.
_EMPTY: dict[str, Any] = {key: {} for key in OPEN_KEYS}
_LISTS = (
    "env.wrappers",
    "connectors",
    "callbacks",
    "metrics.info",
    "agents.teams",
    "eval.baselines",
    "env.leave_out",
    "env.privileged",
)
_EMPTY |= {key: [] for key in _LISTS}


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


def flatten(data: Mapping[str, Any]) -> Layer:
    """From nested sections, dotted keys, or a mix of both."""
    layer: Layer = {}
    for key, value in _entries(data):
        if key in layer:
            raise ConfigError(f"{key} is given twice")
        if key.count(".") >= yaml_text.MAX_DEPTH:
            raise ConfigError(f"{key:.60}... is nested over the limit of {yaml_text.MAX_DEPTH} levels")
        layer[key] = value
    return layer


def dotted_keys(overrides: Mapping[str, Any]) -> Layer:
    """As `flatten`, and each view gets a key of its own."""
    layer = flatten(overrides)
    views = layer.pop("views", None) or {}
    return layer | {f"views.{name}": view for name, view in views.items()}


def merged(earlier: Layer, later: Layer) -> Layer:
    """A mapping that `later` sets whole also replaces the entries that `earlier` set one by one."""
    return without(earlier, later) | later


def without(layer: Layer, keys: Iterable[str]) -> Layer:
    """The layer less these keys, and less any entries inside them."""
    prefixes = tuple(f"{key}." for key in keys)
    return {key: value for key, value in layer.items() if not f"{key}.".startswith(prefixes)}


def sets(layer: Layer, key: str) -> bool:
    """Whether the layer has this key, or an entry inside it."""
    return any(is_within(name, key) for name in layer)


def is_within(key: str, outer: str) -> bool:
    return f"{key}.".startswith(f"{outer}.")


def nest(layer: Layer) -> dict[str, Any]:
    """Back to nested sections, as `Config` takes them."""
    nested: dict[str, Any] = {}
    for key in sorted(layer, key=lambda key: key.count(".")):
        *parents, name = key.split(".", 2 if key.startswith("agents.") else -1)  # Agents' names hold dots.
        holder = nested
        for parent in parents:
            holder = holder.setdefault(parent, {})
            if not isinstance(holder, dict):
                raise ConfigError(f"{key}: {parent} is not a mapping")
        holder[name] = _copied(_EMPTY.get(key) if layer[key] is None else layer[key])
    if isinstance(nested.get("views"), dict):
        nested["views"] = {name: _view(value) for name, value in nested["views"].items() if value is not None}
    return nested


def _entries(section: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if key not in SECTIONS:
            yield str(key), named(value) if key == "algo.name" else value
        elif isinstance(value, Mapping | None):
            yield from _entries({f"{key}.{name}": item for name, item in (value or {}).items()})
        else:
            example = next(iter(SECTIONS[key].model_fields))
            raise ConfigError(
                f"{key} is a section, and cannot be {without_secrets(value)!r}: set its keys, such as "
                f"{key}.{example}"
            )


def _copied(value: Any) -> Any:
    """Entries are written into mappings, so those are copied. A callback must stay the user's own object."""
    return {key: _copied(part) for key, part in value.items()} if type(value) is dict else value


def _view(value: Any) -> Any:
    """A view is a number of rows, which may be quoted or written as a float, or an import path."""
    return int(float(value)) if re.fullmatch(r"[0-9]{1,9}(\.0*)?", str(value)) else named(value)
