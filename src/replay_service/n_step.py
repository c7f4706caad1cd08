"""N-step returns: the one definition behind first priorities, updates and `ReplayBuffer`."""

import numpy as np


def n_step_return(
    reward: np.ndarray, terminated: np.ndarray, steps: np.ndarray, n: int, gamma: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the discounted reward of up to `n` steps, and the factor on the value after them.

    Args:
        reward: [B, L + n - 1], the reward for each action, zero where there was none.
        terminated: [B, L], whether the row that each return ends on is a true end. A time limit
            or a cut is not one: it bootstraps.
        steps: [B, L], how many steps each return spans; fewer than `n` near an end.
    """
    length = steps.shape[1]
    total = reward[:, :length].copy()
    for k in range(1, n):
        total += np.float32(gamma**k) * reward[:, k : k + length]
    powers = (gamma ** np.arange(n + 1)).astype(np.float32)
    return total, powers.take(steps) * ~terminated
