"""Takes the secrets that this process knows out of messages, since libraries repeat arguments in theirs."""

import json
from contextlib import suppress
from urllib.parse import quote

_SHORT = 4  # A text below this length is found all over any message, so it counts only in quotes.

_stand_ins: dict[str, str] = {}


def remember(secret: str, stand_in: str) -> None:
    """From now on `redacted` replaces it, also where Python, JSON or a URL has escaped it."""
    for form in {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, "", errors="replace")}:
        if len(form) >= _SHORT:
            _stand_ins[form] = stand_in
        elif form:
            _stand_ins[repr(form)] = repr(stand_in)


def redacted(text: str) -> str:
    for secret in sorted(_stand_ins, key=len, reverse=True):  # One secret may hold another.
        if secret in text:
            stand_in = _stand_ins[secret]
            text = stand_in.join(part.replace(secret, stand_in) for part in text.split(stand_in))
    return text


def redact_error(error: BaseException) -> None:
    """Change an error and its causes in place, so that they keep their types and a traceback is safe."""
    errors = [error]
    for each in errors:
        with suppress(Exception):  # An error's arguments may be any objects.
            each.args = tuple(redacted(str(part)) if _shows_secret(part) else part for part in each.args)
        causes = (each.__cause__, each.__context__)
        errors += [cause for cause in causes if cause is not None and cause not in errors]


def _shows_secret(value: object) -> bool:
    return redacted(text := str(value)) != text
