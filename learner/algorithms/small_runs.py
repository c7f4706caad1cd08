"""Defaults that pay over a long run would leave a small one too little learning, so they set in gradually."""

from collections.abc import Mapping
from typing import Any

_LONG_RUN = 20_000  # Steps.


def share_of_long_run(given: Mapping[str, Any], key: str) -> float:
    """From 0 for no steps under `key`, to 1 for a long run, or one without that limit."""
    steps = given.get(key)
    return min(steps / _LONG_RUN, 1) if isinstance(steps, int) else 1


def falling_lr(first: float, given: Mapping[str, Any]) -> Any:
    """A learning rate that falls to zero over a long run, and at that pace over a shorter one."""
    last = first * (1 - share_of_long_run(given, "stop.env_steps"))
    return {0: first, "100%": float(f"{last:.3g}")}
