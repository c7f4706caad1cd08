"""Drawing from many shards as if from one buffer."""

import numpy as np


def split(count: int, masses: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Share `count` draws among shards by their masses, rounding at random and without bias."""
    edges = np.cumsum(masses)
    return np.diff(np.floor(edges / edges[-1] * count + rng.random()).astype(np.int64), prepend=0)


def importance_weights(masses: np.ndarray, beta: float, skew: np.ndarray | None = None) -> np.ndarray:
    """The weights of one big buffer, scaled so that the largest of each batch is one.

    An item of mass m from shard s weighs (M_s / (M q_s)) (N m / M)^-beta, where M_s is the shard's
    mass, q_s its share of the draws, and M and N are the mass and the count of all shards.
    N and M cancel in the scaling.

    Args:
        masses: [..., B].
        skew: M_s / (M q_s) for each item; it is one with a single shard.
    """
    weights = masses**-beta
    if skew is not None:
        weights *= skew
    return np.divide(weights, weights.max(axis=-1, keepdims=True)).astype(np.float32)
