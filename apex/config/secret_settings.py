"""The settings that hold secrets, which no file carries from one process to the next."""

from operator import attrgetter
from typing import Any

from apex.config.schema import Config
from apex_plumbing.secret_arguments import secrets_in

_KEYS = ("env.kwargs", "env.wrappers", "eval.env.kwargs", "eval.env.wrappers")


def secret_settings(config: Config) -> dict[str, Any]:
    """The overrides that give a stored copy of this config its secrets back."""
    return {key: value for key in _KEYS if secrets_in(value := attrgetter(key)(config))}
