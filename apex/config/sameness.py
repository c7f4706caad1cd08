"""Whether stored settings and present ones describe the same thing."""

import hashlib
import re
from typing import Any

from apex_plumbing.secret_arguments import without_secrets

_CHECKSUM = re.compile(r"(<Python object: \S+) [0-9a-f]{8}>")


def are_same(stored: Any, now: Any) -> bool:
    """For plain config data. A secret may have changed, and may be given in another way."""
    return _are_same(without_secrets(stored), without_secrets(now))


def fingerprint(settings: Any) -> str:
    """A short text that is equal for the same plain config data, whatever its secrets are."""
    return hashlib.sha256(_as_text(without_secrets(settings)).encode()).hexdigest()[:16]


def _as_text(data: Any) -> str:
    if isinstance(data, dict):
        return _as_text(_entries(data))
    if isinstance(data, set):
        return _as_text(sorted(data, key=repr))
    if isinstance(data, list | tuple):
        return f"[{', '.join(map(_as_text, data))}]"
    return repr(data)


def _are_same(stored: Any, now: Any) -> bool:
    if isinstance(stored, dict) and isinstance(now, dict):
        return _are_same(_entries(stored), _entries(now))
    if isinstance(stored, list | tuple) and isinstance(now, list | tuple):
        return len(stored) == len(now) and all(map(_are_same, stored, now))
    if isinstance(stored, str) and isinstance(now, str):  # An older run noted a function without a checksum.
        return stored in (now, _CHECKSUM.sub(r"\1>", now))
    return bool(stored == now) or repr(stored) == repr(now)  # NaN is not equal to itself.


def _entries(mapping: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """By key; but import paths keep their order, since wrappers are applied in it."""
    return sorted(mapping.items(), key=lambda entry: "" if ":" in str(entry[0]) else str(entry[0]))
