"""How one policy's episodes are cut, stored and read."""

from dataclasses import dataclass

import numpy as np

from replay_service.data.roster import DEFAULT_AGENT
from replay_service.data.spec import ACTION_MASK, Columns, select
from replay_service.data.views import Views
from replay_service.data.window import Window


@dataclass(frozen=True)
class Layout:
    """A piece is a run of one episode's rows. Where two pieces meet, both hold the rows at the seam.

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
        # Only now: it loads numba, which only the processes that read windows should pay for.
        from replay_service.data.gather import gather

        views = self.views.views
        if not inputs:
            views = {name: view for name, view in views.items() if name == ACTION_MASK}
        if not self.synchronized or (filled := anchors["after"] > 0).all():
            return gather(self.window, views, rows, anchors)
        found = gather(self.window, views, rows, select(anchors, filled))
        batch = {name: np.zeros((len(filled), *part.shape[1:]), part.dtype) for name, part in found.items()}
        for name, part in found.items():
            batch[name][filled] = part
        return batch
