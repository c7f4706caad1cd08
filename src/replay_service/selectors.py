"""The rules by which a table's items are drawn. Live items have the consecutive keys `live`."""

from typing import Protocol

import numpy as np

from replay_service.sum_tree import SumTree


class Selector(Protocol):
    def total(self, live: range) -> float:
        """The mass of all live items."""

    def draw(self, count: int, live: range, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """`count` keys, with replacement and in no fixed order, and their masses."""


class Uniform:
    """Every item has mass one."""

    def total(self, live: range) -> float:
        return float(len(live))

    def draw(self, count: int, live: range, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return rng.integers(live.start, live.stop, count), np.ones(count)


class Prioritized:
    """An item's mass is its priority to the power `exponent`, which may be negative."""

    def __init__(self, capacity: int, exponent: float) -> None:
        self._tree = SumTree(capacity)
        self._exponent = exponent

    def total(self, live: range) -> float:
        return self._tree.total

    def draw(self, count: int, live: range, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._tree.find(rng.random(count), live.start)

    def set(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._tree.set(keys, priorities**self._exponent)

    def remove(self, keys: np.ndarray) -> None:
        self._tree.set(keys, np.zeros(len(keys)))
