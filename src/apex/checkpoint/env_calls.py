"""Calls of the environments, as a checkpoint holds them: in JSON, where that keeps their arguments."""

import json
from collections.abc import Iterable

from actors.env_calls import EnvCall
from apex.checkpoint.manifest import SavedCall
from apex_plumbing.objects import Given, storable


def as_saved(calls: Iterable[EnvCall]) -> list[SavedCall]:
    return [SavedCall(method=call.method, arguments=_as_json(call)) for call in calls]


def restored_calls(saved: Iterable[SavedCall]) -> list[EnvCall]:
    calls = []
    for call in saved:
        if call.arguments is not None:
            args, kwargs = json.loads(call.arguments)
            calls.append(EnvCall(call.method, tuple(args), kwargs))
    return calls


def _as_json(call: EnvCall) -> str | None:
    """A tuple may come back as a list, but a key must not come back as text."""
    arguments = storable([call.args, call.kwargs])
    if isinstance(arguments, Given):
        return None
    try:
        text = json.dumps(arguments)
    except TypeError:
        return None
    return text if _has_text_keys(arguments) else None


def _has_text_keys(value: object) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _has_text_keys(part) for key, part in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))
