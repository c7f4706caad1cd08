"""The mean over seeds, with its 95% percentile bootstrap interval."""

from typing import NamedTuple

import numpy as np

_RESAMPLES = 10_000


class Estimate(NamedTuple):
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean_and_interval(values: np.ndarray) -> Estimate:
    """`values` is [seeds] or [seeds, points]. Equal values give equal bounds; one seed gives no width."""
    seeds = len(values)
    mean = values.mean(axis=0)
    draws = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)
    low, high = np.percentile(draws @ values / seeds, [2.5, 97.5], axis=0)
    return Estimate(mean, np.minimum(low, mean), np.maximum(high, mean))  # Rounding may put the mean outside.
