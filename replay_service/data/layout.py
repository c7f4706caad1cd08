"""How one policy's episodes are cut, stored and read."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from replay_service.data import codec
from replay_service.data.frames import distinct_frames, inputs_of
from replay_service.data.leaf import Leaf
from replay_service.data.roster import DEFAULT_AGENT
from replay_service.data.spec import ACTION_MASK, Columns, select
from replay_service.data.views import View, Views
from replay_service.data.window import Window


@dataclass(frozen=True)
class Layout:
    """Workers send an episode in pieces, which are runs of consecutive rows.

    A piece brings along the neighbouring rows that its windows read, so two pieces overlap by `seam` rows.

    Attributes:
        piece: steps that an unfinished episode gathers before they are sent. Rows that overlap are
            stored twice, so longer pieces save memory and shorter ones are learnt from sooner.
        short_pieces: a worker can hold no more than `piece`, so pieces are seldom longer.
        synchronized: an item has a slot for each of `agents`, all at one environment step.
        compressed: the observation's images are stored and sent compressed.
    """

    views: Views
    window: Window
    piece: int = 1
    agents: tuple[str, ...] = (DEFAULT_AGENT,)
    synchronized: bool = False
    state_size: int = 0
    short_pieces: bool = False
    compressed: bool = False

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

    @cached_property
    def framed(self) -> dict[str, Leaf]:
        """The images that a sample carries as frames: those that are stacked or compressed."""
        return {
            name: leaf
            for name, leaf in self.views.spec.images.items()
            if self.compressed or self.views.stacked.get(name, 1) > 1
        }

    def as_stored(self, rows: Columns) -> Columns:
        """Compress or decompress the images in `rows`, so that they are as this layout stores them."""
        stored = dict(rows)
        for name, leaf in self.views.spec.images.items():
            if self.compressed and not codec.is_compressed(rows[name]):
                stored[name] = codec.compress(rows[name])
            elif not self.compressed and codec.is_compressed(rows[name]):
                stored[name] = codec.decompress(rows[name], leaf)
        return stored

    def read(self, rows: Columns, anchors: Columns, inputs: bool = True) -> Columns:
        """See `gather`. An empty slot is zeros. Without `inputs`, the action mask is the only one."""
        views = self.views.views
        if not inputs:
            views = {name: view for name, view in views.items() if name == ACTION_MASK}
        return self._gather(views, rows, anchors)

    def read_framed(self, rows: Columns, anchors: Columns) -> tuple[Columns, Columns]:
        """As `read`, but the `framed` inputs hold the numbers of their frames. Return the frames too."""
        batch = self._gather(self.views.views, rows, anchors, self.framed)
        frames = {}
        for name, leaf in self.framed.items():
            inputs = inputs_of(name, batch)
            row_numbers = np.stack([batch[column] for column in inputs])
            frames[name], numbers = distinct_frames(rows[name], leaf, row_numbers)
            batch.update(zip(inputs, numbers, strict=True))
        return batch, frames

    def _gather(
        self, views: Mapping[str, View], rows: Columns, anchors: Columns, numbered: Collection[str] = ()
    ) -> Columns:
        # This import loads numba, which only the processes that read windows should pay for.
        from replay_service.data.gather import gather

        images = self.views.spec.images
        if not self.synchronized or (filled := anchors["after"] > 0).all():
            return gather(self.window, views, rows, anchors, images, numbered)
        found = gather(self.window, views, rows, select(anchors, filled), images, numbered)
        batch = {name: np.zeros((len(filled), *part.shape[1:]), part.dtype) for name, part in found.items()}
        for name, part in found.items():
            batch[name][filled] = part
        return batch
