"""Defaults that pay over a long run would leave a small one too little learning."""

from collections.abc import Mapping
from typing import Any

_FEW_STEPS = 10_000


def has_few_steps(given: Mapping[str, Any], key: str) -> bool:
    """`given` has not been checked yet, and a number there may be in quotes."""
    try:
        return float(given[key]) < _FEW_STEPS
    except (KeyError, TypeError, ValueError, OverflowError):
        return False


def falling_lr(given: Mapping[str, Any]) -> dict[str, Any]:
    """The default of an algorithm whose learning rate falls over all but small runs."""
    return {} if has_few_steps(given, "stop.env_steps") else {"algo.lr_schedule": "linear"}
