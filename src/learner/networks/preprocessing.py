"""From stored values to the floats that a network takes."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from learner.batch import Features
from replay_service.settings import ConfigError
from replay_service.spec import ACTION_MASK, Leaf
from replay_service.views import Views

WIDEST_BOUND = 1e9  # Wider bounds, such as float32's largest value, mean "unbounded".
_WIDEST_ONE_HOT = 2**17
_SMALLEST_IMAGE = 5
_CLIP = 10.0  # Standard deviations.


class Preprocessing(nn.Module):
    """Encodes each input: discrete values one-hot, images as [channels, height, width], the rest flat.

    Attributes:
        shapes: the shape of one encoded row of each input.
    """

    def __init__(self, views: Views, scale: bool, normalize: bool | Literal["auto"]) -> None:
        super().__init__()
        coders: list[nn.Module] = []
        for name, leaf in views.inputs.items():
            rows = views.stacked.get(name, 1)
            if name == ACTION_MASK:
                coders.append(_Vector(leaf, rows, scale=False, normalize=False))
            elif leaf.kind == "discrete":
                if (width := rows * sum(leaf.choices())) > _WIDEST_ONE_HOT:
                    wide = f"{name} would be {width:,} one-hot inputs, and the limit is {_WIDEST_ONE_HOT:,}"
                    raise ConfigError(f"{wide}; split it into smaller parts, or make it a Box")
                coders.append(_OneHot(leaf, rows))
            elif _is_image(leaf):
                coders.append(_Image(leaf, rows, scale))
            else:
                coders.append(_Vector(leaf, rows, scale, bool(normalize)))
        if normalize is True and not any(isinstance(coder, _Vector) and coder.normalize for coder in coders):
            raise ConfigError("algo.normalize_obs has no effect: no input is a vector of continuous values")
        self.coders = nn.ModuleList(coders)
        self._named = dict(zip(views.inputs, coders, strict=True))
        blank = self({name: torch.from_numpy(values) for name, values in views.blank(1).items()})
        self.shapes = {name: tuple(values.shape[1:]) for name, values in blank.items()}

    def forward(self, inputs: Features) -> Features:
        """[N, ...] in, [N, *shapes[name]] out."""
        return {name: coder.forward(inputs[name]) for name, coder in self._named.items()}

    def observe(self, inputs: Features, weight: Tensor) -> None:
        """Fold N weighted rows into the statistics that normalise."""
        for name, coder in self._named.items():
            if isinstance(coder, _Vector) and coder.normalize:
                coder.observe(inputs[name], weight)


def _is_image(leaf: Leaf) -> bool:
    """Bytes on three axes are a picture at any size. Other grids are flattened if they are small.

    Four axes are a stack of pictures.
    """
    if len(leaf.shape) == 4:
        return sorted(leaf.shape[1:])[-2] >= _SMALLEST_IMAGE
    if len(leaf.shape) == 3 and leaf.dtype == "uint8":
        return True
    is_grid = len(leaf.shape) == 3 or (len(leaf.shape) == 2 and leaf.dtype == "uint8")
    return is_grid and sorted(leaf.shape)[-2] >= _SMALLEST_IMAGE


def _channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal sides are the picture's. Failing that, the channels are the shorter end."""
    return first == middle or (middle != last and last < first)


class _OneHot(nn.Module):
    element: Tensor
    value: Tensor

    def __init__(self, leaf: Leaf, rows: int) -> None:
        super().__init__()
        self._size = rows * leaf.size
        choices, low = leaf.choices() * rows, np.tile(leaf.bounds()[0], rows)
        values = np.concatenate(
            [int(first) + np.arange(count) for first, count in zip(low, choices, strict=True)]
        )
        self.register_buffer(
            "element", torch.tensor(np.repeat(np.arange(self._size), choices)), persistent=False
        )
        self.register_buffer("value", torch.tensor(values), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return (x.long().reshape(-1, self._size).index_select(1, self.element) == self.value).float()


class _Image(nn.Module):
    def __init__(self, leaf: Leaf, rows: int, scale: bool) -> None:
        super().__init__()
        self._shape = (rows * math.prod(leaf.shape[:-3]), *(1, *leaf.shape)[-3:])
        self._channels_last = len(leaf.shape) > 2 and _channels_last(*leaf.shape[-3:])
        low, width = min(leaf.low), max(leaf.high) - min(leaf.low)
        self._low, self._width = (low, width) if scale and 0 < width < WIDEST_BOUND else (0.0, 1.0)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self._shape)
        if self._channels_last:
            x = x.permute(0, 1, 4, 2, 3)
        x = x.flatten(1, 2).to(torch.float32, copy=True)
        return (x.sub_(self._low) if self._low else x).div_(self._width)


class _Vector(nn.Module):
    """Bounded elements go to [-1, 1]. Normalising replaces that, once there are statistics."""

    centre: Tensor
    spread: Tensor
    moments: Tensor  # Weighted count, mean and variance of each element.

    def __init__(self, leaf: Leaf, rows: int, scale: bool, normalize: bool) -> None:
        super().__init__()
        self.normalize, self._size = normalize, rows * math.prod(leaf.shape)
        low, high = (np.tile(bound, rows) for bound in leaf.bounds())
        bounded = (low < high) & (high < low + WIDEST_BOUND) & scale
        low, high = np.where(bounded, low, -1), np.where(bounded, high, 1)
        self._shifts = normalize or bool(((low != -1) | (high != 1)).any())
        # Far from zero, float32 would lose what wider values differ by.
        exact = torch.float32 if np.can_cast(leaf.dtype, np.float32) or not self._shifts else torch.float64
        self.register_buffer("centre", torch.tensor((low + high) / 2, dtype=exact), persistent=normalize)
        self.register_buffer("spread", torch.tensor((high - low) / 2, dtype=exact), persistent=normalize)
        if normalize:
            self.register_buffer("moments", torch.zeros(3, self._size, dtype=torch.float64))

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, self._size)
        if self._shifts:
            x = (x.to(self.centre.dtype) - self.centre) / self.spread
        return (x.clamp_(-_CLIP, _CLIP) if self.normalize else x).float()

    def observe(self, x: Tensor, weight: Tensor) -> None:
        x, weight = x.reshape(-1, self._size).double(), weight.double()[:, None]
        count, mean, variance = self.moments
        total = (count + weight.sum()).clamp_min(1e-12)  # A block may hold no step of this policy.
        new_mean = mean + (weight * (x - mean)).sum(0) / total
        squares = count * (variance + (mean - new_mean) ** 2) + (weight * (x - new_mean) ** 2).sum(0)
        self.moments.copy_(torch.stack([total, new_mean, squares / total]))
        self.centre.copy_(new_mean)
        self.spread.copy_((squares / total + 1e-12).sqrt())
