"""The arguments that several commands take, and how their words become a config."""

import difflib
import json
import os
import re
from typing import Annotated, Any

import typer

from apex import presets

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PRESET | FILE.yaml | ENV_ID] [KEY=VALUE ...]",
        help="Later values override earlier ones.",
        show_default=False,
    ),
]
Local = Annotated[bool, typer.Option("--local", help="Run in one process, without Ray, repeatably.")]
Address = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Use this running cluster, or `auto`.")
]


def config_arguments(words: list[str] | None) -> tuple[str | None, dict[str, Any]]:
    """Return the source and the overrides. A preset or a file wins over an environment of that name."""
    from apex.config.layers import parse_assignments

    words = list(words or [])
    if not words or ("=" in words[0] and not os.path.isfile(words[0])):
        return None, parse_assignments(words)
    first, *rest = words
    is_file = os.path.exists(first) and not os.path.isdir(first)  # It may be a pipe.
    if first in presets.paths() or is_file or not _may_be_an_env(first):
        return first, parse_assignments(rest)
    return None, parse_assignments([f"env.id={json.dumps(first, ensure_ascii=False)}", *rest])


def has_env_form(word: str) -> bool:
    """Whether it has a version, as `CartPole-v1` has; a module, as `maze:Maze` has; or a library's prefix."""
    return bool(re.search(r"-v[0-9]+$|:|^(gymnax|envpool)/", word)) and not word.endswith((".yaml", ".yml"))


def _may_be_an_env(word: str) -> bool:
    """A plain name may be an environment's id too, unless it looks like a path or a misspelt preset."""
    is_near_a_preset = bool(difflib.get_close_matches(word, presets.paths()))
    is_a_name = bool(re.fullmatch(r"[\w-]+", word)) and not os.path.exists(word)
    return has_env_form(word) or (is_a_name and not is_near_a_preset)
