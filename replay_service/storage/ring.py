"""Preallocated columns, used as a ring."""

from collections.abc import Mapping

import numpy as np

from replay_service.data.spec import Columns, take


class Ring:
    """Entry i lies at i modulo the size. Entries `first` to `end` are live, and both only grow.

    The first append fixes the columns' shapes. Live entries are never overwritten: a ring that is
    too small grows instead. That can happen, since one-step episodes take two rows a step.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.first = self.end = 0
        self.columns: Columns = {}

    def __len__(self) -> int:
        return self.end - self.first

    @property
    def lap(self) -> int:
        """The entry at which the oldest lap began. Subtracting it finds places without a division."""
        return self.first - self.first % self.size

    @property
    def live_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values()) // self.size * len(self)

    def places(self, entries: np.ndarray) -> np.ndarray:
        """Where live entries lie, without a division. Places below zero count from the end."""
        return entries - (self.lap + self.size)

    def take(self, name: str, entries: np.ndarray) -> np.ndarray:
        return take(self.columns[name], entries % self.size)

    def append(self, columns: Mapping[str, np.ndarray]) -> None:
        count = len(next(iter(columns.values())))
        if not self.columns:
            self.columns = _allocate(self.size, columns)
        if len(self) + count > self.size:
            self._grow((len(self) + count) * 5 // 4)
        for name, column in self.columns.items():
            _write(column, self.end, columns[name])
        self.end += count

    def _grow(self, size: int) -> None:
        start = self.first % self.size
        for name, new in _allocate(size, self.columns).items():
            old = self.columns[name]
            self.columns[name] = new
            head = old[start : start + len(self)]
            _write(new, self.first, head)
            _write(new, self.first + len(head), old[: len(self) - len(head)])
        self.size = size


def _allocate(size: int, like: Mapping[str, np.ndarray]) -> Columns:
    """Columns of scalars are interleaved, so that all scalars of an entry cost one cache miss."""
    scalars = [name for name, values in like.items() if values.ndim == 1 and values.dtype != object]
    scalars.sort(key=lambda name: -like[name].itemsize)
    records = np.zeros(size, np.dtype([(name, like[name].dtype) for name in scalars], align=True))
    return {
        name: records[name] if name in scalars else np.zeros((size, *values.shape[1:]), values.dtype)
        for name, values in like.items()
    }


def _write(column: np.ndarray, entry: int, values: np.ndarray) -> None:
    start = entry % len(column)
    fits = min(len(values), len(column) - start)
    column[start : start + fits] = values[:fits]
    column[: len(values) - fits] = values[fits:]
