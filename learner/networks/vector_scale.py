"""Scales each element of a vector, so that its unit and its zero do not matter."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from replay_service.data.leaf import Leaf

WIDEST_BOUND = 1e9  # Wider bounds, such as float32's largest value, mean "unbounded".
_CLIP = 10.0  # Standard deviations. Beyond them, an input grows only by the logarithm of the excess.
_LONGEST_TAIL = 10.0  # The most that this logarithm adds.
_ROUNDING = 1e-13  # What float64 leaves of a constant's deviation, as a share of it.
_WILD = 20.0  # A reading is wild if it lies this many usual deviations out.
_READ_ROWS = 512  # A larger block is represented by so many of its rows.
_SORTED_ROWS = 128  # Its bulk is found from so many of those.
_PRIME = 2_654_435_761  # Its multiples scatter over a block, where even strides might meet only one agent.
_INHERITED_WITHIN = 30.0  # An earlier run's statistics are kept if their spread is right within this factor.
_INHERITED_COUNT = 1e6  # They then count for so many rows.


class VectorScale(nn.Module):
    """Bounded elements go to [-1, 1]. Normalising replaces that, once there are statistics.

    Wild readings are left out of the statistics, and reach the network squashed.
    """

    centre: Tensor
    spread: Tensor
    first_spread: Tensor
    longest_tail: Tensor
    moments: Tensor  # Weighted count, mean and variance of each element.

    def __init__(self, leaf: Leaf, rows: int, scale: bool, normalize: bool) -> None:
        super().__init__()
        self.normalize = normalize
        self._size = rows * math.prod(leaf.shape)
        low, high = (np.tile(bound, rows) for bound in leaf.bounds())
        bounded = (low < high) & (high < low + WIDEST_BOUND) & scale
        low = np.where(bounded, low, -1)
        high = np.where(bounded, high, 1)
        self._shifts = normalize or bool(((low != -1) | (high != 1)).any())
        # Far from zero, float32 would lose what wider values differ by.
        exact = torch.float32 if np.can_cast(leaf.dtype, np.float32) or not self._shifts else torch.float64
        self.register_buffer("centre", torch.tensor((low + high) / 2, dtype=exact), persistent=normalize)
        self.register_buffer("spread", torch.tensor((high - low) / 2, dtype=exact), persistent=normalize)
        if normalize:
            self.register_buffer("first_spread", self.spread.clone(), persistent=False)
            self.register_buffer("moments", torch.zeros(3, self._size, dtype=torch.float64))
            self.register_buffer("longest_tail", torch.tensor(_LONGEST_TAIL))

    def forward(self, x: Tensor) -> Tensor:
        # A worker calls this at every step, and a call that changes nothing costs as much as any other.
        if x.shape[1:] != (self._size,):
            x = x.reshape(-1, self._size)
        if self._shifts:
            centre = self.centre
            x = ((x if x.dtype is centre.dtype else x.to(centre.dtype)) - centre).div_(self.spread)
        if self.normalize:
            clipped = x.clamp(-_CLIP, _CLIP)
            excess = x.sub_(clipped)
            tail = excess.abs().log1p_().clamp_max_(self.longest_tail.to(x.dtype))
            x = clipped.addcmul_(tail, excess.sign_())
        return x if x.dtype is torch.float32 else x.float()

    def inherit(self) -> None:
        """The first block of another task will show which elements' statistics still fit."""
        self.moments[0] = 0

    def observe(self, x: Tensor, weight: Tensor) -> None:
        """Fold in N rows, with their weights [N]."""
        rows = torch.arange(min(len(weight), _READ_ROWS), device=weight.device) * _PRIME % len(weight)
        x = x.reshape(-1, self._size).index_select(0, rows).double()
        weight = weight.index_select(0, rows) * (len(weight) / len(rows))
        count, mean, variance = self.moments
        weight = weight.double()[:, None] * self._is_usual(x, weight)
        # A block may by chance be full of wild readings. This bounds how far one moves the statistics.
        reach = torch.where((count > 0) & _varies(mean, variance), _WILD * variance.sqrt(), math.inf)
        x = x.clamp(mean - reach, mean + reach)
        added = weight.sum(0)
        own_mean = (weight * x).sum(0) / added.clamp_min(1e-12)  # A block may hold no step of this policy.
        own_variance = (weight * (x - own_mean).square()).sum(0) / added.clamp_min(1e-12)

        is_inherited = (count == 0) & (variance > 0) & (added > 0)
        count = torch.where(is_inherited & self._fits(own_mean, own_variance), _INHERITED_COUNT, count)

        squared_shift = (own_mean - mean).square()
        share = added / (count + added).clamp_min(1e-12)
        mean = mean.lerp(own_mean, share)
        variance = variance.lerp(own_variance, share) + share * (1 - share) * squared_shift
        self.moments.copy_(torch.stack([count + added, mean, variance]))
        self.centre.copy_(mean)
        # An element that has never varied keeps its first units. A spread near zero would send every
        # value that it takes later to the clip.
        spread = variance.sqrt().to(self.spread.dtype)
        self.spread.copy_(torch.where(_varies(mean, variance) & (spread > 0), spread, self.first_spread))

    def _fits(self, own_mean: Tensor, own_variance: Tensor) -> Tensor:
        """Whether each element's statistics suit a block with this mean and variance.

        One element may hardly move in a first block, as a clock does. So only all together count as shrunk.
        """
        _, mean, variance = self.moments
        factor = _INHERITED_WITHIN**2
        varies = _varies(own_mean, own_variance)
        has_shrunk = varies.any() & (~varies | (own_variance * factor < variance)).all()
        return (own_variance + (own_mean - mean).square() < factor * variance) & ~has_shrunk

    def _is_usual(self, x: Tensor, weight: Tensor) -> Tensor:
        """[N, size]: whether a reading is near the bulk of this block, or near that of the earlier ones.

        The bulk is the middle 80%. If an element is constant there, as a rare flag is, no reading is wild.
        """
        count, _, variance = self.moments
        is_present = weight[:_SORTED_ROWS] > 0
        ordered = x[:_SORTED_ROWS].masked_fill(~is_present[:, None], math.inf).sort(dim=0).values
        tenth = is_present.sum() // 10
        low, high = ordered.index_select(0, torch.stack([tenth, is_present.sum() - 1 - tenth]).clamp_min(0))
        deviation = torch.maximum((high - low) / 2, (variance * (count > 0)).sqrt())
        return ((x - (low + high) / 2).abs() <= _WILD * deviation) | (low == high)


def _varies(mean: Tensor, variance: Tensor) -> Tensor:
    return variance.sqrt() > _ROUNDING * mean.abs()
