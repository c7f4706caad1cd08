"""Checks new priorities."""

import numba
import numpy as np

MIN_PRIORITY = 1e-12  # Only keeps masses positive; far below any reward's scale.
MAX_PRIORITY = 1e30  # Keeps masses, and their sum, finite.


def screened(keys: np.ndarray, priorities: np.ndarray, live: range) -> tuple[np.ndarray, np.ndarray, float]:
    """The keys that are `live`, their floored priorities, and the highest of those."""
    # One set of writable types, so that the check is compiled once.
    kept, floored, highest, bad = _screen(
        keys.astype(np.int64), priorities.astype(float), live.start, live.stop
    )
    if bad >= 0:
        raise _refusal(priorities[bad])
    return kept, floored, highest


def checked(priorities: np.ndarray) -> np.ndarray:
    """The priorities of new items, floored."""
    if not (good := (priorities >= 0) & (priorities <= MAX_PRIORITY)).all():
        raise _refusal(priorities[~good][0])
    return np.maximum(priorities, MIN_PRIORITY, dtype=float)


def _refusal(priority: float) -> ValueError:
    wanted = f"finite and not negative, as abs(td_error) is, and at most {MAX_PRIORITY:g}"
    return ValueError(f"priorities must be {wanted}; got {priority}")


@numba.njit(cache=True, nogil=True)
def _screen(
    keys: np.ndarray, priorities: np.ndarray, first: int, end: int
) -> tuple[np.ndarray, np.ndarray, float, int]:
    kept = np.empty(len(keys), np.int64)
    floored = np.empty(len(keys))
    count = 0
    highest = 0.0
    bad = -1
    for i in range(len(keys)):
        if not 0 <= priorities[i] <= MAX_PRIORITY:  # True for NaN too.
            bad = i
        elif first <= keys[i] < end:
            kept[count] = keys[i]
            floored[count] = max(priorities[i], MIN_PRIORITY)
            highest = max(highest, floored[count])
            count += 1
    return kept[:count], floored[:count], highest, bad
