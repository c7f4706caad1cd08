"""Matches the names of a game's agents against patterns, and groups them by their stems."""

from collections.abc import Mapping
from fnmatch import fnmatchcase


def pattern_for(agent: str, patterns: Mapping[str, str]) -> str | None:
    """The key of `patterns` for this agent: its exact name, or else the first pattern that matches."""
    return agent if agent in patterns else next((key for key in patterns if fnmatchcase(agent, key)), None)


def stem(agent: str) -> str:
    """What is left of a name such as adversary_0 without its number."""
    return agent.rstrip("0123456789").rstrip("_-. ")
