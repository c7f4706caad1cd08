"""The selectors, which draw a table's items. Live items have the consecutive keys `live`."""

from typing import Protocol

import numpy as np

from replay_service.data.window import Rule
from replay_service.storage.sum_tree import SumTree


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


class Fifo(Uniform):
    """The oldest items, in order, and no more than there are. The table drops them once drawn."""

    def draw(self, count: int, live: range, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        keys = np.arange(live.start, min(live.start + count, live.stop))
        return keys, np.ones(len(keys))


class Prioritized:
    """An item's mass is its priority to the power `exponent`, which may be negative.

    A table gives priorities only to this class and its subclasses.
    """

    def __init__(self, capacity: int, exponent: float) -> None:
        self._tree = SumTree(capacity)
        self._exponent = exponent

    def total(self, live: range) -> float:
        return self._tree.total

    def draw(self, count: int, live: range, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._tree.find(rng.random(count), live.start)

    def set(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._tree.set(keys, priorities**self._exponent)

    def priorities(self, keys: np.ndarray) -> np.ndarray | None:
        """None if the exponent is zero, since the masses then say nothing of them."""
        return self._tree.get(keys) ** (1 / self._exponent) if self._exponent else None

    def remove(self, keys: np.ndarray) -> None:
        self._tree.set(keys, np.zeros(len(keys)))


def make_selector(rule: Rule, capacity: int) -> Selector:
    if isinstance(rule, str):
        return Fifo() if rule == "fifo" else Uniform()
    return Prioritized(capacity, rule)
