"""Wraps standard error, so that a run goes on when its terminal or pipe is closed or stalls."""

import os
import select
from contextlib import suppress
from typing import Any, TextIO

_SECONDS = 1.0  # How long the first write waits for a stalled reader. Later ones do not wait.


class Screen:
    """A text file that never raises. While its reader is stalled, it drops what is written."""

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
        """`write` has flushed already."""

    def _has_room(self) -> bool:
        with suppress(OSError, ValueError):  # The stream may have no file descriptor.
            seconds = 0 if self._is_blocked else _SECONDS
            self._is_blocked = not select.select([], [self._stream.fileno()], [], seconds)[1]
        return not self._is_blocked

    def _discard_all(self) -> None:
        """Point the stream at /dev/null, or an environment's prints and the flush at exit would fail too."""
        with suppress(OSError, ValueError), open(os.devnull, "wb") as nowhere:
            ours = self._stream.fileno()
            for number in [number for number in {1, ours} if os.path.sameopenfile(number, ours)]:
                os.dup2(nowhere.fileno(), number)
