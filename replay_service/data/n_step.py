"""N-step returns: the one definition behind first priorities, updates and `ReplayBuffer`."""

import numba
import numpy as np


@numba.njit(cache=True, nogil=True)
def n_step_returns(
    reward: np.ndarray,
    terminated: np.ndarray,
    anchor: np.ndarray,
    after: np.ndarray,
    length: int,
    n: int,
    gamma: float,
    clip: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The return of up to `n` steps, for each of `length` steps from each of B anchors.

    Args:
        reward: the reward that came with each row. A ring: row i is at i, or at i less its size.
        terminated: whether each row is a true end. A time limit or a cut is not, and bootstraps.
        anchor: [B], rows.
        after: [B], how many rows of the same episode follow each anchor.
        clip: the most that one reward counts for, either way.

    Returns:
        Each [B * length]: the row that a return starts on; the row that it bootstraps from; whether
        that one is terminal; the steps between them, zero past the episode's end; their discounted
        reward; and the factor on the bootstrap.
    """
    size = len(reward)
    count = len(anchor) * length
    start = np.empty(count, np.int64)
    end = np.empty(count, np.int64)
    steps = np.empty(count, np.int64)
    total = np.empty(count, np.float32)
    discount = np.empty(count, np.float32)
    terminal = np.empty(count, np.bool_)
    for item in range(len(anchor)):
        for t in range(length):
            i = item * length + t
            first = min(t, after[item] - 1)
            last = min(t + n, after[item])
            start[i] = _wrapped(anchor[item] + first, size)
            end[i] = _wrapped(anchor[item] + last, size)
            steps[i] = max(last - t, 0)
    for i in range(count):  # A loop of its own lets these cache misses overlap.
        total[i] = reward[end[i]]
        terminal[i] = terminated[end[i]]
    for i in range(count):
        paid = 0.0
        factor = 1.0
        for k in range(steps[i]):
            step_reward = total[i] if k + 1 == steps[i] else reward[_wrapped(start[i] + k + 1, size)]
            paid += factor * min(max(step_reward, -clip), clip)
            factor *= gamma
        total[i] = paid
        discount[i] = 0.0 if terminal[i] else factor
    return start, end, terminal, steps, total, discount


@numba.njit(inline="always")
def _wrapped(row: int, size: int) -> int:
    return row - size * (row >= size)
