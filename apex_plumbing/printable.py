"""Shows users' text, such as a setting or a run's name, so that no terminal or shell acts on it."""

import os
import re
import shlex

# Control characters, marks that reorder or break a line, and bytes of a file name that are not UTF-8.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def one_line(text: object) -> str:
    """Escape each character that a terminal would act on, as Python does."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable(message: str) -> str:
    """Like `one_line`, but keep the line breaks, and drop the colours that Ray and Gymnasium add."""
    return "\n".join(map(one_line, _COLOUR.sub("", message).split("\n")))


def shell_word(text: object) -> str:
    """Quote text for a command that we suggest, so that a shell reads it back as exactly this one word."""
    word = str(text)
    if not _ACTIVE.search(word):
        return shlex.quote(word)
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"
