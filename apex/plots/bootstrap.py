"""Means over seeds, and their differences, with 95% percentile bootstrap intervals."""

from typing import NamedTuple

import numpy as np

_RESAMPLES = 10_000
_AT_ONCE = 100  # Resamples of episodes, of which there may be 100,000.


class Estimate(NamedTuple):
    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def mean_and_interval(values: np.ndarray) -> Estimate:
    """`values` is [seeds] or [seeds, points]. Equal values give equal bounds; one seed gives no width."""
    seeds = len(values)
    mean = values.mean(axis=0)
    draws = _draws(np.random.default_rng(0), seeds, _RESAMPLES)
    return _with_interval(mean, draws @ values / seeds)


def paired_difference(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """The difference of the means of two groups that played the same episodes. Each is [seeds, episodes].

    A resample draws each group's seeds by themselves, and the same episodes for both. So what makes an
    episode easy for all cancels, and the interval still allows for the luck of both seeds and episodes.
    """
    rng = np.random.default_rng(0)
    differences = []
    for _ in range(_RESAMPLES // _AT_ONCE):
        first, second = (_draws(rng, len(group), _AT_ONCE) @ group / len(group) for group in (ours, theirs))
        differences.append((_draws(rng, ours.shape[1], _AT_ONCE) * (first - second)).mean(axis=1))
    return _with_interval(ours.mean() - theirs.mean(), np.concatenate(differences))


def _draws(rng: np.random.Generator, count: int, resamples: int) -> np.ndarray:
    """How often each resample draws each of `count` things: [resamples, count]."""
    return rng.multinomial(count, np.full(count, 1 / count), resamples)


def _with_interval(mean: np.ndarray, resampled: np.ndarray) -> Estimate:
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    return Estimate(mean, np.minimum(low, mean), np.maximum(high, mean))  # Rounding may put the mean outside.
