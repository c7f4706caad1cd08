"""A compiled sum tree that serves whole batches."""

import numba
import numpy as np

_FAN = 16  # Children per node: two cache lines, and five levels for a million leaves.


class SumTree:
    """Masses in `slots` leaves. Parents are float64 and summed afresh, so no error builds up."""

    def __init__(self, slots: int) -> None:
        widths = [slots]
        while len(widths) == 1 or widths[-1] > 1:
            widths.append(-(-widths[-1] // _FAN))
        padded = [-(-width // _FAN) * _FAN for width in widths]
        self._levels = np.cumsum([0, *padded[:-1]])  # Where each level starts, leaves first.
        self._nodes = np.zeros(sum(padded))
        # Compile now, while other processes start, rather than inside the first call.
        self.set(np.zeros(0, np.int64), np.zeros(0))
        self.find(np.zeros(0))

    @property
    def total(self) -> float:
        return float(self._nodes[self._levels[-1]])

    def masses(self, slots: np.ndarray) -> np.ndarray:
        return self._nodes.take(slots)

    def set(self, slots: np.ndarray, masses: np.ndarray) -> None:
        """Give leaves new masses. Of a repeated slot, the last one counts."""
        _set(self._nodes, self._levels, slots, masses)

    def find(self, targets: np.ndarray) -> np.ndarray:
        """The leaf under each point of [0, total]; never one of zero mass. Consumes `targets`."""
        slots = np.zeros(len(targets), np.int64)
        _find(self._nodes, self._levels, targets, slots)
        return slots


# Both go level by level over the whole batch, so that its cache misses overlap.


@numba.njit(cache=True, nogil=True)
def _set(nodes: np.ndarray, levels: np.ndarray, slots: np.ndarray, masses: np.ndarray) -> None:
    for i in range(len(slots)):
        nodes[slots[i]] = masses[i]
    for level in range(1, len(levels)):
        previous = -1
        for i in range(len(slots)):
            parent = slots[i] >> (4 * level)
            if parent != previous:
                first = levels[level - 1] + parent * _FAN
                total = 0.0
                for child in range(_FAN):
                    total += nodes[np.uint64(first + child)]
                nodes[levels[level] + parent] = total
                previous = parent


@numba.njit(cache=True, nogil=True)
def _find(nodes: np.ndarray, levels: np.ndarray, targets: np.ndarray, slots: np.ndarray) -> None:
    for level in range(len(levels) - 2, -1, -1):
        for i in range(len(slots)):
            first = levels[level] + slots[i] * _FAN
            target, running, passed, chosen = targets[i], 0.0, 0.0, 0
            for child in range(_FAN - 1):  # No early exit: a branch here cannot be predicted.
                running += nodes[np.uint64(first + child)]
                beyond = running <= target
                chosen += beyond
                passed = running if beyond else passed
            while chosen > 0 and nodes[first + chosen] == 0.0:  # Rounding ran past the last mass.
                chosen -= 1
                passed = 0.0
            targets[i] = target - passed
            slots[i] = slots[i] * _FAN + chosen
