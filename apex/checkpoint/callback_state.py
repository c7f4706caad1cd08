"""What callbacks have done, as a checkpoint holds it: `run.state`, and their calls of the environments."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from actors.env_calls import EnvCall
from apex.checkpoint.manifest import SavedCall
from apex_plumbing.objects import Given, storable
from apex_plumbing.redaction import redacted
from apex_plumbing.secret_arguments import names_a_secret, without_secrets

MOST_STATE_BYTES = 2**20


def state_as_json(state: object) -> str:
    """Raises a `ValueError` that says what a checkpoint could not give back."""
    plain = "run.state should be a dict of numbers, text, lists and dicts, whose keys are text"
    if not isinstance(state, dict):
        raise ValueError(f"{plain}, and is {state!r:.80}")
    try:
        text = json.dumps(state, default=_python_number)
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"{plain}: {error}") from None
    if not _has_text_keys(state):
        raise ValueError(f"{plain}: some keys are not")
    if len(text) > MOST_STATE_BYTES:
        raise ValueError(
            f"run.state takes {len(text):,} bytes in JSON, over the limit of {MOST_STATE_BYTES:,}"
        )
    return text


def saved_calls(calls: Iterable[EnvCall]) -> list[SavedCall]:
    return [SavedCall(method=call.method, arguments=_arguments_as_json(call)) for call in calls]


def restored_calls(saved: Iterable[SavedCall]) -> list[EnvCall]:
    calls = []
    for call in saved:
        if call.arguments is not None:
            args, kwargs = json.loads(call.arguments)
            calls.append(EnvCall(call.method, tuple(args), kwargs))
    return calls


def _python_number(value: object) -> Any:
    if isinstance(value, np.number | np.bool_):
        return value.item()
    raise TypeError(f"it holds a {type(value).__name__}")


def _arguments_as_json(call: EnvCall) -> str | None:
    arguments = storable([call.args, call.kwargs])
    if isinstance(arguments, Given) or without_secrets(arguments) is not arguments:
        return None
    count = len(call.args) + len(call.kwargs)
    # As in `set_api_key("...")`, and in `set_wrapper_attr("api_key", "...")`.
    if (names_a_secret(call.method) and count > 0) or (names_a_secret(call.subject) and count > 1):
        return None
    try:
        text = json.dumps(arguments)
    except TypeError:
        return None
    return text if _has_text_keys(arguments) and redacted(text) == text else None


def _has_text_keys(value: object) -> bool:
    """A tuple may come back as a list, but a key that was a number must not come back as text."""
    if isinstance(value, dict):
        return all(isinstance(key, str) and _has_text_keys(part) for key, part in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))
