"""Standard error, for a run that must outlive whoever reads it."""

import os
import select
from contextlib import suppress
from typing import Any, TextIO

_SECONDS = 1.0  # That a reader who has fallen behind is waited for, once.


class Screen:
    """A text file that never raises, and drops what a reader that has stopped leaves no room for."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._is_blocked = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if self._has_room():
            try:
                self._stream.write(text)
                self._stream.flush()
            except ValueError:  # The program has closed it.
                pass
            except OSError:
                self._discard_all()
        return len(text)

    def flush(self) -> None:
        """Each write has."""

    def _has_room(self) -> bool:
        with suppress(OSError, ValueError):  # It is no file of the system's.
            seconds = 0 if self._is_blocked else _SECONDS
            self._is_blocked = not select.select([], [self._stream.fileno()], [], seconds)[1]
        return not self._is_blocked

    def _discard_all(self) -> None:
        """Or the next print of an environment would fail too, and so would Python's own flush at exit."""
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            ours = self._stream.fileno()
            for number in [number for number in {1, ours} if os.path.sameopenfile(number, ours)]:
                os.dup2(nowhere.fileno(), number)
