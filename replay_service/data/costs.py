"""What workers, the learner and the driver agree on about the costs in `constraints`."""

from typing import NamedTuple

import numpy as np

COST = "cost:"  # Before a key of `info`, it names the column of that cost.
GREEDY_EVERY = 4
_IDS = 2**31
_GOLDEN = 1_327_217_885  # That share of `_IDS`.


def is_greedy(episode: np.ndarray) -> np.ndarray:
    """Under limits, some training episodes are played without exploring, since the limits are on such play.

    They are known by their ids. Every fourth id would fall to the same environments, if episodes have one
    length. Multiples of the golden ratio spread evenly over any number of them.
    """
    return (episode % _IDS * _GOLDEN) % _IDS >= _IDS - _IDS // GREEDY_EVERY


class Overrun(NamedTuple):
    """How the greedy episodes stand to the limits.

    Attributes:
        excess: for each of `Spec.costs`, how far it lies above its limit, as a share of that.
        elapsed: the time since the last such news, where 1 is how long a new multiplier takes to show.
    """

    excess: tuple[float, ...]
    elapsed: float
