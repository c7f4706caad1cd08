"""What a sample reads around its anchor row."""

from dataclasses import dataclass
from typing import Literal

# Prefixes of a batch's grouped columns.
NOW = "now:"
NEXT = "next:"
NOTE = "note:"

# Which selector a table makes. A number is the exponent of the priorities; a string needs no priorities.
Rule = float | Literal["uniform", "fifo"]


@dataclass(frozen=True)
class Window:
    """The shape of one training sample.

    Attributes:
        gamma: the discount.
        n_step: how many rewards a return sums before it bootstraps.
        length: steps trained on, from the anchor on. None reads one transition, with no time axis.
        burn_in: rows before the anchor that only warm a recurrent state.
        stride: steps from one anchor of an episode to the next; at most `length`.
        reward_clip: each reward counts for at most this, either way. Replay holds it as it was.
    """

    gamma: float
    n_step: int = 1
    length: int | None = None
    burn_in: int = 0
    stride: int = 1
    reward_clip: float | None = None

    @property
    def steps(self) -> int:
        """The most steps that one sample trains on."""
        return self.length or 1

    @property
    def ahead(self) -> int:
        """Rows needed after the anchor."""
        return self.steps - 1 + self.n_step
