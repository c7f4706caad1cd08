"""What a sample reads around its anchor row."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from replay_service.roster import DEFAULT_AGENT
from replay_service.spec import ACTION_MASK, Columns, select
from replay_service.views import View, Views

NOW, NEXT, NOTE = "now:", "next:", "note:"  # Prefixes of a batch's grouped columns.

Rule = float | Literal["uniform", "fifo"]  # How items are drawn. A number is the exponent of their priority.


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


@dataclass(frozen=True)
class Layout:
    """How one policy's episodes are cut, stored and read.

    Attributes:
        piece: steps that an unfinished episode gathers before they are sent. Rows at a seam are
            stored twice, so longer pieces save memory and shorter ones are learnt from sooner.
        short_pieces: a worker can hold no more than `piece`, so pieces are seldom longer.
        synchronized: an item has a slot for each of `agents`, all at one environment step.
    """

    views: Views
    window: Window
    piece: int = 1
    agents: tuple[str, ...] = (DEFAULT_AGENT,)
    synchronized: bool = False
    state_size: int = 0
    short_pieces: bool = False

    @property
    def slots(self) -> int:
        """Anchors in an item."""
        return len(self.agents) if self.synchronized else 1

    @property
    def behind(self) -> int:
        """Rows needed before an anchor."""
        return self.window.burn_in + self.views.lookback

    @property
    def seam(self) -> int:
        """Rows that two neighbouring pieces both hold."""
        return self.behind + self.window.ahead + 1 - self.window.stride

    @property
    def rows_per_step(self) -> float:
        """A guess, for sizing: pieces tend to be longer than the least, and episodes add a row each."""
        return 1 + self.seam / (self.piece if self.short_pieces else max(self.piece, 4 * self.seam))

    def read(self, rows: Columns, anchors: Columns, inputs: bool = True) -> Columns:
        """See `gather`. An empty slot is zeros. Without `inputs`, the action mask is the only one."""
        views = self.views.views
        if not inputs:
            views = {name: view for name, view in views.items() if name == ACTION_MASK}
        if not self.synchronized or (filled := anchors["after"] > 0).all():
            return _gather()(self.window, views, rows, anchors)
        found = _gather()(self.window, views, rows, select(anchors, filled))
        batch = {name: np.zeros((len(filled), *part.shape[1:]), part.dtype) for name, part in found.items()}
        for name, part in found.items():
            batch[name][filled] = part
        return batch


@cache
def _gather() -> Callable[[Window, dict[str, View], Columns, Columns], Columns]:
    """Imported on first use: it loads numba, which only processes that read windows should pay for."""
    from replay_service.gather import gather

    return gather
