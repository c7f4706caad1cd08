"""Tells whether two samples of returns differ by more than chance, in any unit of reward."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Sample = Sequence[float]

_ROUNDING = 1e-9


class Gain(NamedTuple):
    """How far one sample's mean lies above another's, and the standard error of that."""

    size: float
    error: float

    def is_above(self, errors: float) -> bool:
        return self.size > errors * self.error

    def is_below(self, errors: float) -> bool:
        return self.size < -errors * self.error


def mean(sample: Sample) -> float:
    return float(np.mean(sample))


def spread(*samples: Sample) -> float:
    """The largest of their standard deviations."""
    return max(float(np.std(sample, ddof=1)) if len(sample) > 1 else 0.0 for sample in samples)


def is_same(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=_ROUNDING)


def gain(ours: Sample, theirs: Sample) -> Gain:
    """With Welch's standard error."""
    size = 0.0 if is_same(mean(ours), mean(theirs)) else mean(ours) - mean(theirs)
    return Gain(size, math.sqrt(sum(spread(sample) ** 2 / len(sample) for sample in (ours, theirs))))


def cautious_gain(ours: Sample, theirs: Sample) -> Gain:
    """Both samples count as spread like the wider one, since a few episodes may all miss a rare reward."""
    error = spread(ours, theirs) * math.sqrt(1 / len(ours) + 1 / len(theirs))
    return gain(ours, theirs)._replace(error=error)


def gain_in_rank(ours: Sample, theirs: Sample) -> Gain:
    """Ranks still tell samples apart when a few huge returns blur their means."""
    both = np.sort([*ours, *theirs])
    ranks = (
        (np.searchsorted(both, sample, "left") + np.searchsorted(both, sample, "right")).tolist()
        for sample in (ours, theirs)
    )
    return gain(*ranks)
