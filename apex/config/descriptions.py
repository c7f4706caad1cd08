"""What each key means, with its default and its limits, all read from the fields that declare it."""

import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from actors.settings import EnvSettings
from apex.config.keys import suggestion
from apex.config.layers import OPEN_KEYS, SECTIONS
from apex.config.other_names import our_name
from apex.config.schema import Config
from apex_plumbing.sections import ConfigError, Section
from learner.registry import BUILT_IN, find_algorithm

_WIDTH = 100
_LIMITS = {
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}
_TYPES = {
    "boolean": "`true` or `false`",
    "integer": "a whole number",
    "null": "`null`",
    "number": "a number",
    "object": "a mapping",
    "string": "text",
}


@dataclass(frozen=True)
class Setting:
    """One key in words, with code in backticks.

    Attributes:
        default: the first algorithm's, and then those that differ: "`3`; SAC `1`".
        algorithms: those that have the key, or none if all do.
    """

    key: str
    description: str
    default: str
    values: str
    algorithms: tuple[str, ...]


def all_settings(names: Sequence[str] = tuple(BUILT_IN)) -> list[Setting]:
    """Every key under these algorithms. A key comes twice if two of them mean different things by it."""
    defaults: dict[tuple[str, str, str], dict[str, str | None]] = {}
    for name in names:
        algorithm = find_algorithm(name)
        own_defaults = algorithm.defaults({})
        ruled_out = _ruled_out(name)
        for key, field, description in _fields(SECTIONS | {"algo": algorithm.Settings}):
            default = _code(own_defaults[key]) if key in own_defaults else _default(field)
            by_algorithm = defaults.setdefault((key, description, _values(field)), {})
            by_algorithm[_label(name)] = None if key in ruled_out else default
    return [
        Setting(
            key=key,
            description=description + _exceptions(by_algorithm),
            default=_defaults(by_algorithm),
            values=values,
            algorithms=tuple(by_algorithm) if len(by_algorithm) < len(names) else (),
        )
        for (key, description, values), by_algorithm in defaults.items()
    ]


def describe(keys: Sequence[str], algorithm: str = "auto") -> str:
    """Help on these keys or sections, for a terminal. `auto` covers every built-in algorithm."""
    known = all_settings() if algorithm == "auto" else all_settings([algorithm])
    return "\n\n".join(_as_text(setting) for key in keys for setting in _find(key, known))


def listed(words: Sequence[str], conjunction: str) -> str:
    """As in "a, b and c"."""
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _find(key: str, known: list[Setting]) -> list[Setting]:
    """A key, a section's keys, or the mapping that holds a key of the user's, as in `views.frames`."""
    found = [setting for setting in known if f"{setting.key}.".startswith(f"{key}.")]
    found += [setting for setting in known if setting.key in OPEN_KEYS and key.startswith(f"{setting.key}.")]
    if found:
        return found
    if owners := [name for setting in all_settings() if setting.key == key for name in setting.algorithms]:
        raise ConfigError(f"{key} is no key of this algo.name; it belongs to {listed(owners, 'and')}")
    keys = list(dict.fromkeys(setting.key for setting in known))
    same_name = [other for other in keys if other.endswith("." + key.rpartition(".")[2])]
    hint = (
        f" Did you mean {listed(same_name, 'or')}?"
        if same_name
        else our_name(key)
        or suggestion(key, [*keys, *SECTIONS])
        or f" The sections are {listed(list(SECTIONS), 'and')}."
    )
    raise ConfigError(f"unknown key {key}.{hint}")


def _as_text(setting: Setting) -> str:
    owners = f" ({listed(setting.algorithms, 'and')})" if setting.algorithms else ""
    lines = [setting.description, f"Default: {setting.default}", f"Values: {setting.values}"]
    body = [textwrap.fill(line.replace("`", ""), _WIDTH, break_on_hyphens=False) for line in lines if line]
    return setting.key + owners + "\n" + textwrap.indent("\n".join(body), "    ")


def _fields(
    sections: Mapping[str, type[Section]], section: type[Section] = Config, prefix: str = ""
) -> Iterator[tuple[str, FieldInfo, str]]:
    for name, field in section.model_fields.items():
        if (key := prefix + name) in sections:
            yield from _fields(sections, sections[key], f"{key}.")
        else:
            yield key, field, _description(section, name)


def _description(section: type[Section], key: str) -> str:
    """A subclass that only changes a default keeps its parent's words."""
    for parent in section.__mro__:
        field = parent.model_fields.get(key) if issubclass(parent, Section) else None
        if field and field.description:
            return " ".join(field.description.split())
    return ""


def _ruled_out(name: str) -> set[str]:
    """The keys that cannot apply under this algorithm, whatever else is set."""
    settings = find_algorithm(name).Settings
    if any(field.is_required() for field in settings.model_fields.values()):
        return set()
    unused = Config.model_construct(env=EnvSettings(id=""), algo=settings.model_construct()).unused()
    return {key for key, switch in unused.items() if switch == "algo.name"}


def _label(name: str) -> str:
    return name.upper() if name in BUILT_IN else name


def _exceptions(defaults: Mapping[str, str | None]) -> str:
    without = [name for name, default in defaults.items() if default is None]
    return f" It does not apply to {listed(without, 'or')}." if without else ""


def _defaults(defaults: Mapping[str, str | None]) -> str:
    applying = {name: default for name, default in defaults.items() if default is not None}
    usual = next(iter(applying.values()), "none")
    return "; ".join([usual, *(f"{name} {value}" for name, value in applying.items() if value != usual)])


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "none; it must be given"
    return _code(field.get_default(call_default_factory=True))


def _code(value: Any) -> str:
    """As one would write it in a config."""
    value = to_jsonable_python(value, serialize_unknown=True)
    if isinstance(value, float):
        return f"`{value:.12g}`"
    return "`" + json.dumps(value).replace('"', "") + "`"


def _values(field: FieldInfo) -> str:
    try:
        schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    except PydanticUserError:  # A user's own type need not have a schema.
        return str(field.annotation)
    return _in_words(schema, schema.get("$defs", {}))


def _in_words(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> str:
    if "$ref" in schema:
        return _in_words(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return ", or ".join(_in_words(choice, definitions) for choice in schema["anyOf"])
    if "enum" in schema or "const" in schema:
        return listed([_code(choice) for choice in schema.get("enum") or [schema["const"]]], "or")
    if schema.get("type") == "array":
        length = f" of up to {_number(schema['maxItems'])} entries" if "maxItems" in schema else ""
        each = f", each {_in_words(schema['items'], definitions)}" if schema.get("items") else ""
        return f"a list{length}{each}"
    limits = [f"{word} {_number(schema[limit])}" for limit, word in _LIMITS.items() if limit in schema]
    kind = _TYPES.get(schema.get("type", ""), "anything")
    return f"{kind} ({', '.join(limits)})" if limits else kind


def _number(value: float) -> str:
    """Round numbers read best as powers: 1e12 and 2^128."""
    if abs(value) >= 1e6 and float(f"{value:.0e}") == float(value):
        return re.sub(r"e\+0?", "e", f"{value:.0e}")
    if isinstance(value, int) and value > 2**32 and value.bit_count() == 1:
        return f"2^{value.bit_length() - 1}"
    return f"{value:,.12g}"
