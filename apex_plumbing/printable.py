"""Shows users' text, such as a setting or a run's name, so that no terminal or shell acts on it."""

import os
import re
import shlex

# Control characters, marks that reorder or break a line, and bytes of a file name that are not UTF-8.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def one_line(text: object) -> str:
    """With each such character as Python would escape it."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable(message: str) -> str:
    """For a message that may have several lines, and the colours that Ray and Gymnasium put in theirs."""
    return "\n".join(map(one_line, _COLOUR.sub("", message).split("\n")))


def shell_word(text: object) -> str:
    """For a command that we suggest. A shell reads it back as one word, with exactly this text."""
    word = str(text)
    if not _ACTIVE.search(word):
        return shlex.quote(word)
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(escaped)}'"
