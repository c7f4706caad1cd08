"""Counts the memory that a store's compressed images take, and frees it as their rows go."""

import numpy as np

from replay_service.data import codec
from replay_service.data.spec import Columns
from replay_service.storage.ring import Ring


class CompressedImages:
    """A ring's own memory is fixed, but a compressed column of it only points to the images.

    Attributes:
        nbytes: the bytes of the live rows' images.
        limit: the most that they may take.
    """

    def __init__(self, rows: Ring, names: tuple[str, ...], limit: float) -> None:
        self._rows = rows
        self._names = names
        self.nbytes = 0
        self.limit = limit

    def count(self, added: Columns) -> None:
        self.nbytes += sum(codec.held_bytes(added[name]) for name in self._names)

    def free(self, start: int, stop: int) -> None:
        """Let go of the images of the ring's entries `start` to `stop`."""
        for name in self._names:
            column = self._rows.columns[name]
            places = np.arange(start, stop) % len(column)
            self.nbytes -= codec.held_bytes(column[places])
            column[places] = None
