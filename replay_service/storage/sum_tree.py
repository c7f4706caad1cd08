"""A compiled sum tree that serves whole batches."""

import numba
import numpy as np

_BITS = 3
_FAN = 1 << _BITS  # Children per node: one cache line.


class SumTree:
    """The masses of up to `slots` consecutive keys; key k has leaf k modulo `slots`.

    Parents are float64 and summed afresh from their children, so no error builds up.
    """

    def __init__(self, slots: int) -> None:
        self._slots = slots
        widths = [slots]
        while len(widths) == 1 or widths[-1] > 1:
            widths.append(-(-widths[-1] // _FAN))
        groups = [-(-width // _FAN) for width in widths]
        self._levels = np.cumsum([0, *groups[:-1]])  # Each level's first group of siblings, leaves first.
        memory = np.zeros((sum(groups) + 1) * _FAN)
        aligned = -memory.ctypes.data // 8 % _FAN
        self._nodes = memory[aligned : aligned - _FAN or None][: sum(groups) * _FAN].reshape(-1, _FAN)
        # Compile now, while other processes start, rather than inside the first call.
        self.set(np.zeros(0, np.int64), np.zeros(0))
        self.find(np.zeros(0), 0)

    @property
    def total(self) -> float:
        return float(self._nodes[-1, 0])

    def set(self, keys: np.ndarray, masses: np.ndarray) -> None:
        """Give keys new masses. Of a repeated key, the last one counts."""
        _set(self._nodes, self._levels, self._slots, keys, masses)

    def find(self, fractions: np.ndarray, first_key: int) -> tuple[np.ndarray, np.ndarray]:
        """The key at each fraction of the total, never one of zero mass, and its mass."""
        return _find(self._nodes, self._levels, self._slots, fractions, first_key)

    def get(self, keys: np.ndarray) -> np.ndarray:
        return self._nodes.reshape(-1)[keys % self._slots]


# `_set` and `_find` go level by level over the whole batch, so that its cache misses overlap.
# Unsigned indices spare each access the test for a negative one.


@numba.njit(cache=True, nogil=True)
def _set(nodes: np.ndarray, levels: np.ndarray, slots: int, keys: np.ndarray, masses: np.ndarray) -> None:
    flat = nodes.reshape(-1)
    at = np.empty(len(keys), np.int64)
    for i in range(len(keys)):
        at[i] = np.uint64(keys[i]) % np.uint64(slots)
        flat[np.uint64(at[i])] = masses[i]
    for level in range(1, len(levels)):
        below = levels[level - 1]
        here = levels[level]
        whole = here - below <= len(at)  # Fewer parents than keys: do each once.
        for i in range(here - below if whole else len(at)):
            parent = i if whole else at[i] >> (_BITS * level)
            c = nodes[np.uint64(below + parent)]
            flat[np.uint64(here * _FAN + parent)] = ((c[0] + c[1]) + (c[2] + c[3])) + (
                (c[4] + c[5]) + (c[6] + c[7])
            )


@numba.njit(cache=True, nogil=True)
def _find(
    nodes: np.ndarray, levels: np.ndarray, slots: int, fractions: np.ndarray, first_key: int
) -> tuple[np.ndarray, np.ndarray]:
    flat = nodes.reshape(-1)
    count = len(fractions)
    at = np.zeros(count, np.int64)
    left = np.empty(count)
    for i in range(count):
        left[i] = fractions[i] * flat[-_FAN]
    firsts = np.empty(count)
    for level in range(len(levels) - 2, -1, -1):
        start = levels[level]
        last = levels[level + 1] - 1
        for i in range(count):  # A loop this short keeps many more loads in flight.
            at[i] = min(start + at[i], last) * _FAN
            firsts[i] = flat[np.uint64(at[i])]
        for i in range(count):  # Halve the children three times, with no branch to mispredict.
            node = at[i]
            target = left[i]
            half = (firsts[i] + flat[np.uint64(node + 1)]) + (
                flat[np.uint64(node + 2)] + flat[np.uint64(node + 3)]
            )
            node, target = _step(node, target, half, 4)
            node, target = _step(node, target, flat[np.uint64(node)] + flat[np.uint64(node + 1)], 2)
            node, left[i] = _step(node, target, flat[np.uint64(node)], 1)
            at[i] = node - start * _FAN
    lap = first_key - first_key % slots
    for i in range(count):
        while flat[np.uint64(at[i])] == 0.0 and at[i] > 0:  # Rounding ran past the last mass.
            at[i] -= 1
        left[i] = flat[np.uint64(at[i])]
        at[i] += lap + slots * (at[i] + lap < first_key)
    return at, left


@numba.njit(inline="always")
def _step(node: int, target: float, mass: float, width: int) -> tuple[int, float]:
    """Pass `width` nodes of this `mass`, if the target lies beyond them."""
    beyond = target >= mass
    return node + width * beyond, target - mass * beyond
