"""YAML 1.2 in and out. It builds plain data only, and only so much of it."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from replay_service.settings import ConfigError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000  # Aliases count each time they are used.


def read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    data = parse(text, str(path))
    if data is not None and not isinstance(data, dict):
        raise ConfigError(f"{path} should hold `key: value` lines, with a space after each colon")
    return data or {}


def key_lines(path: Path) -> dict[str, int]:
    """The line of each dotted key, down to a section's keys, in a file that `read_file` has taken."""
    if not path.is_file():  # A pipe gives its text once.
        return {}
    lines = {}
    for key, value in _entries(YAML(typ="safe", pure=True).compose(path.read_bytes())):
        lines[str(key.value)] = key.start_mark.line + 1
        lines |= {f"{key.value}.{inner.value}": inner.start_mark.line + 1 for inner, _ in _entries(value)}
    return lines


def parse(text: str | bytes, source: str) -> Any:
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{source} is over the limit of {MAX_BYTES // 1024} KiB")
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        data = yaml.load(text)
    except MarkedYAMLError as error:
        problem = str(error.problem or error.context).split(" - to prevent")[0]
        hint = " (indent with spaces, not tabs)" if "'\\t'" in problem else ""
        mark = error.problem_mark or error.context_mark
        raise ConfigError(f"{source}, line {mark.line + 1}: {problem}{hint}") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise ConfigError(f"{source} is not YAML in UTF-8: {error}") from None
    _check_size(data, source)
    return data


def dump(data: Mapping[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.representer.add_representer(
        tuple, lambda out, items: out.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)
    )
    try:
        yaml.dump(dict(data), text)
    except YAMLError as error:
        raise ConfigError(f"a config holds only what YAML can, so that it can be saved: {error}") from None
    return text.getvalue()


def _entries(node: Any) -> list[tuple[Any, Any]]:
    pairs = node.value if isinstance(node, MappingNode) else []
    return [(key, value) for key, value in pairs if isinstance(key, ScalarNode)]


def _check_size(data: Any, source: str) -> None:
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 1):
        holders = [one for one in level if isinstance(one, dict | list)]
        values += sum(map(len, holders))
        if values > MAX_VALUES:
            raise ConfigError(f"{source} is over the limit of {MAX_VALUES:,} values, aliases included")
        level = [part for one in holders for part in (one.values() if isinstance(one, dict) else one)]
    if level:
        raise ConfigError(f"{source} is nested over the limit of {MAX_DEPTH} levels")
