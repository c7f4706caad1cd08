"""What workers, the learner and the driver agree on about the costs in `constraints`."""

from typing import NamedTuple

import numpy as np

COST = "cost:"  # Before a key of `info`, it names the column of that cost.
GREEDY_EVERY = 4


def is_greedy(episode: np.ndarray) -> np.ndarray:
    """Under limits, some training episodes are played without exploring, since the limits are on such play.

    They are known by their ids.
    """
    return episode % GREEDY_EVERY == GREEDY_EVERY - 1


class Overrun(NamedTuple):
    """How the greedy episodes stand to the limits.

    Attributes:
        excess: for each of `Spec.costs`, how far it lies above its limit, as a share of that.
        elapsed: the time since the last such news, where 1 is how long a new multiplier takes to show.
    """

    excess: tuple[float, ...]
    elapsed: float
