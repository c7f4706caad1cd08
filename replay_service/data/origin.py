"""Where a step came from. It is kept in two bits of its row's `counted_as`, so it costs no memory."""

from enum import IntEnum

import numpy as np

_BITS = 48


class Origin(IntEnum):
    """Each value is the `counted_as` of such a row, less the bits that only a live one has."""

    LIVE = 0  # Taken by a worker of this run.
    RECORDED = 16  # From a dataset.
    RELABELLED = 32  # A copy of a live step, with another goal.

    @property
    def label(self) -> str:
        """The word for this origin in the names of metrics."""
        return self.name.lower()

    def is_in(self, counted_as: np.ndarray) -> np.ndarray:
        """For each row, whether this is its origin."""
        return counted_as & _BITS == self.value
