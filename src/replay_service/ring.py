"""Preallocated columns, used as a ring."""

from collections.abc import Mapping

import numpy as np

from replay_service.spec import Columns


class Ring:
    """Entry i lies at i modulo the size. Entries `first` to `end` are live, and both only grow.

    The first append fixes the columns' shapes. Live entries are never overwritten: a ring whose
    size was a short guess (one-step episodes take two rows a step) grows instead.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.first = self.end = 0
        self.columns: Columns = {}

    def __len__(self) -> int:
        return self.end - self.first

    @property
    def lap(self) -> int:
        """Less this, a live entry is its own place, or its place plus the size. That spares a division."""
        return self.first - self.first % self.size

    @property
    def live_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values()) // self.size * len(self)

    def take(self, name: str, entries: np.ndarray) -> np.ndarray:
        return self.columns[name].take(entries % self.size, axis=0)

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        count = len(next(iter(columns.values())))
        if not self.columns:
            self.columns = {name: _blank(self.size, values) for name, values in columns.items()}
        if len(self) + count > self.size:
            self._grow((len(self) + count) * 5 // 4)
        for name, column in self.columns.items():
            _write(column, self.end, columns[name])
        self.end += count

    def _grow(self, size: int) -> None:
        start = self.first % self.size
        for name, old in self.columns.items():
            head = old[start : start + len(self)]
            self.columns[name] = new = _blank(size, old)
            _write(new, self.first, head)
            _write(new, self.first + len(head), old[: len(self) - len(head)])
        self.size = size


def _blank(size: int, like: np.ndarray) -> np.ndarray:
    return np.zeros((size, *like.shape[1:]), like.dtype)


def _write(column: np.ndarray, entry: int, values: np.ndarray) -> None:
    start = entry % len(column)
    fits = min(len(values), len(column) - start)
    column[start : start + fits] = values[:fits]
    column[: len(values) - fits] = values[fits:]
