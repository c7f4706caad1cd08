"""Defaults that pay over a long run would leave a small one too little learning."""

from collections.abc import Mapping
from typing import Any

_FEW_STEPS = 10_000


def has_few_steps(given: Mapping[str, Any], key: str) -> bool:
    steps = given.get(key)
    return isinstance(steps, int) and steps < _FEW_STEPS


def falling_lr(first: float, given: Mapping[str, Any]) -> Any:
    """A learning rate that falls to zero over all but small runs."""
    return first if has_few_steps(given, "stop.env_steps") else {0: first, "100%": 0}
