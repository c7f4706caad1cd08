"""A run stored before a key existed goes on as it did then, and not by that key's default."""

from collections.abc import Container
from typing import Any

# By a key that every config has held since: what runs did before it.
_BEFORE: dict[str, dict[str, Any]] = {
    "learner.compile": {
        "learner.compile": False,
        "learner.precision": "float32",
        "learner.pinned": False,
        "learner.cuda_graph": False,
    },
}


def old_values(stored_keys: Container[str]) -> dict[str, Any]:
    """What stands in for the defaults, for a run whose config has these dotted keys."""
    found: dict[str, Any] = {}
    for marker, values in _BEFORE.items():
        if marker not in stored_keys:
            found |= values
    return found
