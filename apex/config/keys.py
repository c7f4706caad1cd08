"""Refuses unknown keys and bad values, with a message that leads to the right ones."""

import difflib
from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from apex.config.layers import OPEN_KEYS, SECTIONS
from apex.config.other_names import our_name
from apex.config.schema import Config
from apex_plumbing.secret_arguments import without_secrets
from apex_plumbing.sections import ConfigError
from learner.registry import BUILT_IN, find_algorithm
from learner.settings import AlgoSettings

Model = TypeVar("Model", bound=BaseModel)


def refuse_unknown(keys: Iterable[str], algo: type[AlgoSettings] = AlgoSettings) -> None:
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
        if names := owners(key):
            raise ConfigError(
                f"{key} has no effect with this algo.name; it belongs to {' and '.join(names)}: "
                f"remove it, or set algo.name={names[0]}"
            )
        if hint := our_name(key, None if algo is AlgoSettings else known):
            raise ConfigError(f"unknown key {key}.{hint}")
        if elsewhere := [path for path in known if path.endswith("." + key.rpartition(".")[2])]:
            raise ConfigError(f"unknown key {key}.{suggestion(key, elsewhere, cutoff=0)}")
        raise ConfigError(f"unknown key {key}.{suggestion(key, [*known, *SECTIONS])}")


def owners(key: str) -> list[str]:
    """The built-in algorithms that have this key in their `algo` section."""
    section, _, name = key.rpartition(".")
    if section != "algo":
        return []
    return [algo for algo in BUILT_IN if name in find_algorithm(algo).Settings.model_fields]


def suggestion(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    return "".join(f" Did you mean {hit}?" for hit in difflib.get_close_matches(word, list(known), 1, cutoff))


def validated(model: type[Model], data: Any, prefix: str = "") -> Model:
    """Each bad value gets a line that starts with its key. `prefix` is a section's, as in `algo.`."""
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
