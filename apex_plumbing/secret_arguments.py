"""Passwords, tokens and API keys among the arguments of environments and wrappers.

In a config each is a `Secret`, whose text is only a stand-in. So whatever dumps or prints a config is safe.
The real value comes out in one place, `revealed`, on its way to the environment.
"""

import hashlib
import os
import re
from collections import OrderedDict
from collections.abc import Callable
from functools import cache
from typing import Any, Self

from apex_plumbing import redaction
from apex_plumbing.sections import ConfigError

HIDDEN = "<secret>"

_VARIABLE = re.compile(r"(\$+)\{env:(\w+)\}")  # A second $ makes it plain text.
# These are searched for in a key's words, which are in lower case and joined by underscores.
_NAMES_A_SECRET = re.compile(
    r"(passwords?|passwd|pwd|passphrase|secrets?|token|credentials?|authorization"
    r"|(api|access|auth|private|secret|license)_?(keys?|tokens))(_|$)"
)
_ONLY_DESCRIBES_ONE = re.compile(
    r"_(file|path|dir|type|kind|mode|format|name|url|env|var)$"
    r"|(^|_)(pad|unk|bos|eos|sep|cls|mask|start|end|stop)_token$"  # Those of a language model.
)
# Under any key: the password of a URL, and the token of an HTTP header.
_WITHIN_TEXT = re.compile(r"(\w://[^\s/:@]*:)([^\s/@]+)(?=@)|(^Bearer )(\S+)")

_Path = tuple[Any, ...]  # The keys that lead to a value. A place in a list is None.


class Secret(str):
    """The text that is stored and shown, with `<secret>` or `${env:NAME}`. Its `value` is the real one."""

    value: str

    def __new__(cls, text: str, value: str) -> Self:
        secret = super().__new__(cls, text)
        secret.value = value
        redaction.remember(value, text)
        return secret

    def __reduce__(self) -> tuple[Any, ...]:
        return Secret, (str(self), self.value)


def names_a_secret(key: object) -> bool:
    """`api_key`, `hfToken` and `DB_PASSWORD` do; `max_tokens`, `tokenizer` and `token_file` do not."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", key) if isinstance(key, str) else []
    name = "_".join(words).lower()
    return bool(_NAMES_A_SECRET.search(name)) and not _ONLY_DESCRIBES_ONE.search(name)


def concealed(data: Any) -> Any:
    """The data with a `Secret` for each text under a secret's key, and for each variable that is set."""

    def conceal(text: str, path: _Path) -> str:
        if hasattr(text, "value") or text in ("", HIDDEN):  # It stands in for something already.
            return text
        if (variable := _VARIABLE.fullmatch(text)) and variable[1] == "$":
            return Secret(text, os.environ[variable[2]]) if variable[2] in os.environ else text
        if _is_secret(path):
            return Secret(HIDDEN, text)
        if (shown := _without_secret_parts(text)) == text:
            return text
        for found in _WITHIN_TEXT.finditer(text):
            redaction.remember(found[2] or found[4], HIDDEN)
        return Secret(shown, text)

    return _mapped(data, conceal)


def revealed(value: Any, key: str) -> Any:
    """Undo `concealed`. `key` is the setting that holds the value, for the message if a secret is missing."""

    def reveal(text: str, path: _Path) -> str:
        if isinstance(text, Secret):
            return text.value
        if text == HIDDEN or (HIDDEN in text and _WITHIN_TEXT.search(text)):
            raise ConfigError(f"{key} lacks a secret, since none is ever stored. {_how_to_give(key, path)}")
        if not (variable := _VARIABLE.fullmatch(text)):
            return text
        if variable[1] == "$":
            raise ConfigError(f"{key} reads the environment variable {variable[2]}, which is not set")
        return text[1:]

    return _mapped(value, reveal)


def without_secrets(data: Any) -> Any:
    """The data with `<secret>` under each secret's key, for comparing settings whatever their secrets are."""
    return _mapped(
        data, lambda text, path: HIDDEN if text and _is_secret(path) else _without_secret_parts(text)
    )


def variables_digest(data: Any) -> str | None:
    """Tells whether the `${env:NAME}` values have changed, but for those under a secret's key.

    Any of them may be a secret all the same, so the digest is one that is slow to guess from.
    """
    values = []

    def note(text: str, path: _Path) -> str:
        if isinstance(text, Secret) and _VARIABLE.fullmatch(text) and not _is_secret(path):
            values.append((str(text), _without_secret_parts(text.value)))
        return text

    _mapped(data, note)
    return _slow_digest(repr(sorted(values))) if values else None


def as_plain_text(data: Any) -> Any:
    """For arguments that someone else wrote: their `${env:NAME}` reads nothing, now or after a resume."""
    return _mapped(data, lambda text, _: f"${text}" if _VARIABLE.fullmatch(text) else text)


def secrets_in(data: Any) -> list[Secret]:
    found = []

    def note(text: str, _: _Path) -> str:
        if isinstance(text, Secret):
            found.append(text)
        return text

    _mapped(data, note)
    return found


@cache
def _slow_digest(text: str) -> str:
    """It is short, so that a guess which fits it is still most likely wrong."""
    return hashlib.scrypt(text.encode(errors="replace"), salt=b"apex-rl", n=2**14, r=8, p=1, dklen=3).hex()


def _without_secret_parts(text: str) -> str:
    if not _WITHIN_TEXT.search(text):
        return text
    return _WITHIN_TEXT.sub(lambda found: (found[1] or found[3]) + HIDDEN, text)


def _is_secret(path: _Path) -> bool:
    # An import path, such as a wrapper's, is the key of its arguments and not the name of one.
    keys = [key for key in path if isinstance(key, str) and ":" not in key]
    return any(names_a_secret(name) for key in keys for name in key.split("."))


def _how_to_give(key: str, path: _Path) -> str:
    where = "on the command line, or among the overrides in Python"
    if key.endswith("wrappers") or not all(isinstance(name, str) for name in path):
        return f"Give all of {key} again, with the secret or '${{env:NAME}}' for {HIDDEN}, {where}"
    dotted = ".".join([key, *path])
    return f"Give it again as {dotted}=VALUE or {dotted}='${{env:NAME}}', {where}"


def _mapped(data: Any, change: Callable[[str, _Path], str]) -> Any:
    """Change each text. What holds no changed text stays the same object, since it may be the user's own."""
    entered = set[int]()  # A list may hold itself.

    def visit(value: Any, path: _Path) -> Any:
        if isinstance(value, str):
            return change(value, path)
        if type(value) not in (dict, OrderedDict, list, tuple, set) or id(value) in entered:
            return value
        entered.add(id(value))
        pairs = list(value.items()) if isinstance(value, dict) else [(None, part) for part in value]
        parts = [visit(part, (*path, key)) for key, part in pairs]
        entered.remove(id(value))
        if all(new is old for new, (_, old) in zip(parts, pairs, strict=True)):
            return value
        return type(value)(zip(value, parts, strict=True) if isinstance(value, dict) else parts)

    return visit(data, ())
