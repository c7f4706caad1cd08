"""How the rows of the present batch are divided between the learners."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from learner.sharing.group import Group


@dataclass(frozen=True)
class Split:
    """Each learner takes an equal run of rows from each part of a batch: that is its share.

    So the mean of a loss over the whole batch, or over a part, is the mean of the learners' means.

    Attributes:
        parts: the rows in each part of the whole batch. With none, every learner takes all rows.
    """

    group: Group
    parts: tuple[int, ...] = ()

    @property
    def shares(self) -> int:
        return self.group.size if self.parts else 1

    def of(self, *parts: int) -> "Split":
        """The split of a batch with these parts. If one does not divide evenly, nothing is split."""
        divides = self.group.size > 1 and not any(part % self.group.size for part in parts)
        return replace(self, parts=parts if divides else ())

    def own(self, whole: Tensor, dim: int = 0) -> Tensor:
        """This learner's share."""
        if not self.parts:
            return whole
        pieces = whole.split(self._scaled(whole.shape[dim]), dim)
        runs = [piece.tensor_split(self.shares, dim)[self.group.rank] for piece in pieces]
        return runs[0] if len(runs) == 1 else torch.cat(runs, dim)

    def joined(self, own: Tensor) -> Tensor:
        """The whole, from every learner's share."""
        if not self.parts:
            return own
        by_learner = [share.split(self._scaled(len(own))) for share in self.group.gathered(own)]
        return torch.cat([run for part in zip(*by_learner, strict=True) for run in part])

    def _scaled(self, rows: int) -> list[int]:
        return [part * rows // sum(self.parts) for part in self.parts]


ALONE = Split(Group())
_PRESENT = ContextVar("split", default=ALONE)


def present_split() -> Split:
    return _PRESENT.get()


@contextmanager
def under(split: Split) -> Iterator[None]:
    token = _PRESENT.set(split)
    try:
        yield
    finally:
        _PRESENT.reset(token)


def average(values: Tensor) -> Tensor:
    """Turns a mean over this learner's share into the mean over the whole batch."""
    return present_split().group.average(values)


def pairs_of_normals(like: Tensor, rng: torch.Generator) -> Tensor:
    """[2, rows, ...]: standard normal noise for this learner's rows, as one learner would draw it."""
    split = present_split()
    shape = (2, len(like) * split.shares, *like.shape[1:])
    return split.own(torch.randn(shape, generator=rng, device=like.device), dim=1)
