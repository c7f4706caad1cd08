"""Checks an id such as `gymnax/ID` against the names that its library lists."""

import difflib
from collections.abc import Sequence

from apex_plumbing.sections import ConfigError


def check_listed(library: str, prefix: str, name: str, names: Sequence[str]) -> None:
    if name not in names:
        near = "".join(f". Did you mean {prefix}{hit}?" for hit in difflib.get_close_matches(name, names, 1))
        raise ConfigError(f"env.id: {library} has no {name!r}{near}")
