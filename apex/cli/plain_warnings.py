"""How the command shows warnings."""

import re
from typing import Any

from apex_plumbing.printable import printable
from apex_plumbing.redaction import redacted

_DECORATION = re.compile(r"\x1b\[[0-9;]*m(WARN: )?")  # Gymnasium adds this, even outside a terminal.
_MOST_REMEMBERED = 1000


class PlainWarnings:
    """A `warnings.formatwarning` that shows each warning once. Python repeats them when filters change."""

    def __init__(self) -> None:
        self._shown = set[str]()

    def __call__(self, message: Warning | str, *args: Any, **kwargs: Any) -> str:
        text = printable(redacted(_DECORATION.sub("", str(message))))
        if text in self._shown:
            return ""
        if len(self._shown) < _MOST_REMEMBERED:
            self._shown.add(text)
        return f"warning: {text}\n"
