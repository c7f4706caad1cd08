"""YAML 1.2 in and out. It builds plain data only, and only so much of it."""

import io
import re
from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.anchor import Anchor
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from apex_plumbing.objects import Given
from apex_plumbing.secret_arguments import Secret, without_secrets
from apex_plumbing.sections import ConfigError

MAX_BYTES = 64 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000  # Aliases count each time they are used.

# YAML has no tuples, and to an environment (3, 3) is not [3, 3]. So one among its arguments is written as
# `&tuple1 [3, 3]`. A tag would make other programs refuse the file, but they pass over an anchor.
_TUPLE_ANCHOR = re.compile(r"tuple[0-9]+")
_SEQUENCE = "tag:yaml.org,2002:seq"


class _Tuple(tuple[Any, ...]):
    """One that must come back as a tuple."""


class _Constructor(SafeConstructor):
    def construct_list_or_tuple(self, node: SequenceNode) -> Any:
        if _TUPLE_ANCHOR.fullmatch(str(node.anchor)):
            return tuple(self.construct_sequence(node, deep=True))
        return self.construct_yaml_seq(node)


_Constructor.add_constructor(_SEQUENCE, _Constructor.construct_list_or_tuple)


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
    for key, value in _entries(_reader().compose(path.read_bytes())):
        lines[str(key.value)] = key.start_mark.line + 1
        lines |= {f"{key.value}.{inner.value}": inner.start_mark.line + 1 for inner, _ in _entries(value)}
    return lines


def parse(text: str | bytes, source: str) -> Any:
    if len(text) > MAX_BYTES:
        raise ConfigError(f"{source} is over the limit of {MAX_BYTES // 1024} KiB")
    try:
        _check_size(_reader().compose(text), source)  # First, since building merges can take for ever.
        return _reader().load(text)
    except ConfigError:
        raise
    except MarkedYAMLError as error:
        problem = str(error.problem or error.context).split(" - to prevent")[0]
        problem = problem.split(' with value "')[0]  # That of a key which is there twice may be a secret.
        problem = f"{error.context} {problem}" if problem.startswith("but ") else problem
        hint = " (indent with spaces, not tabs)" if "'\\t'" in problem else ""
        if isinstance(text, bytes) and b"\xc2\xa0" in text:
            hint += " (the file has a non-breaking space, which is no space to YAML)"
        mark = error.problem_mark or error.context_mark
        raise ConfigError(f"{source}, line {mark.line + 1}: {problem}{hint}") from None
    except ReaderError as error:
        line = 1 + (text if isinstance(text, bytes) else text.encode())[: error.position].count(b"\n")
        raise ConfigError(f"{source} is not YAML in UTF-8, near line {line}: {error}") from None
    except (YAMLError, ValueError, TypeError, KeyError, AssertionError) as error:  # As for month 13.
        raise ConfigError(f"{source} holds a value that YAML cannot build: {error}") from None


def parse_value(text: str, key: str) -> Any:
    """The value of a `KEY=VALUE` word."""
    try:
        return parse(text, f"the value of {key}")
    except ConfigError:
        if without_secrets({key: text}) == {key: text}:
            raise
    # YAML's own message would repeat the secret.
    raise ConfigError(f"the value of {key} is not YAML; put it in quotes, as in {key}='\"VALUE\"'")


def dump(data: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    text = io.StringIO()
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.tuple_numbers = count(1)
    yaml.representer.ignore_aliases = lambda _: True
    for kind in list, tuple, _Tuple:
        yaml.representer.add_representer(kind, _represent_sequence)
    for stand_in in Given, Secret:
        yaml.representer.add_representer(stand_in, lambda out, text: out.represent_str(str(text)))
    try:
        yaml.dump(_with_tuples_marked(dict(data), ()), text)
    except YAMLError as error:
        raise ConfigError(f"a config holds only what YAML can, so that it can be saved: {error}") from None
    return text.getvalue()


def _represent_sequence(out: Any, items: Sequence[Any]) -> Any:
    is_flat = not any(isinstance(item, Mapping | list | tuple) for item in items)
    node = out.represent_sequence(_SEQUENCE, items, flow_style=is_flat)
    if isinstance(items, _Tuple):
        node.anchor = Anchor()
        node.anchor.value = f"tuple{next(out.tuple_numbers)}"
        node.anchor.always_dump = True
    return node


def _with_tuples_marked(value: Any, path: tuple[Any, ...]) -> Any:
    if type(value) is dict:
        return {key: _with_tuples_marked(part, (*path, key)) for key, part in value.items()}
    if type(value) not in (list, tuple):
        return value
    parts = [_with_tuples_marked(part, (*path, None)) for part in value]
    is_argument = "kwargs" in path or "wrappers" in path[:-1]
    return _Tuple(parts) if is_argument and type(value) is tuple else parts


def _reader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.max_depth = MAX_DEPTH
    return yaml


def _entries(node: Any) -> list[tuple[Any, Any]]:
    pairs = node.value if isinstance(node, MappingNode) else []
    return [(key, value) for key, value in pairs if isinstance(key, ScalarNode)]


def _check_size(root: Node | None, source: str) -> None:
    level = [root]
    values = characters = 0
    for _ in range(MAX_DEPTH + 1):
        holders = [node for node in level if isinstance(node, MappingNode | SequenceNode)]
        values += sum(len(node.value) for node in holders)
        if values > MAX_VALUES:
            raise ConfigError(f"{source} is over the limit of {MAX_VALUES:,} values, aliases included")
        characters += sum(len(node.value) for node in level if isinstance(node, ScalarNode))
        if characters > MAX_BYTES:
            raise ConfigError(f"{source} is over the limit of {MAX_BYTES // 1024} KiB, aliases included")
        level = [
            part
            for node in holders
            for part in (chain(*node.value) if isinstance(node, MappingNode) else node.value)
        ]
    if level:
        raise ConfigError(f"{source} is nested over the limit of {MAX_DEPTH} levels")
