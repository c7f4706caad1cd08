"""From stored values to the floats that a network takes."""

import math
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor, nn

from apex_plumbing.sections import ConfigError
from learner.batch import Features
from learner.networks.background import Background
from learner.networks.encoder import is_large
from learner.settings import OBS_SCALINGS, AlgoSettings
from replay_service.data.spec import ACTION_MASK, Leaf
from replay_service.data.views import Views

WIDEST_BOUND = 1e9  # Wider bounds, such as float32's largest value, mean "unbounded".
_WIDEST_ONE_HOT = 2**17
_CLIP = 10.0  # Standard deviations.
_ROUNDING = 1e-13  # What float64 leaves of a constant's deviation, as a share of it.


class Preprocessing(nn.Module):
    """Encodes each input: discrete values one-hot, images as [channels, height, width], the rest flat.

    Attributes:
        shapes: the shape of one encoded row of each input.
    """

    def __init__(self, views: Views, settings: AlgoSettings) -> None:
        super().__init__()
        normalize, scale = OBS_SCALINGS[settings.normalize_obs]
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
            elif leaf.is_image:
                coders.append(_Image(leaf, rows, settings))
            else:
                coders.append(_Vector(leaf, rows, scale is not None, normalize))
        if settings.normalize_obs is True and not any(map(_normalizes, coders)):
            raise ConfigError("algo.normalize_obs has no effect: no input is a vector or an unbounded image")
        if settings.center_images is True and not any(map(_centers, coders)):
            raise ConfigError("algo.center_images has no effect: no input is an image with bounds")
        self.coders = nn.ModuleList(coders)
        self._named = dict(zip(views.inputs, coders, strict=True))
        blank = self({name: torch.from_numpy(values) for name, values in views.blank(1).items()})
        self.shapes = {name: tuple(values.shape[1:]) for name, values in blank.items()}
        if views.spec.mask:  # It limits the choice, and a trained agent can do without it.
            del self.shapes[ACTION_MASK]

    def forward(self, inputs: Features) -> Features:
        """[N, ...] in, [N, *shapes[name]] out."""
        return {name: coder(inputs[name]) for name, coder in self._named.items()}

    def observe(self, inputs: Features, weight: Tensor) -> None:
        """Fold N weighted rows into the statistics that normalise."""
        for name, coder in self._named.items():
            if _normalizes(coder):
                coder.observe(inputs[name], weight)
            elif isinstance(coder, _Image):
                coder.observe_bounded(inputs[name], weight)

    def normalizes(self, name: str) -> bool:
        """Whether running statistics scale this input, and not its bounds."""
        return name in self._named and _normalizes(self._named[name])


def _normalizes(coder: nn.Module) -> TypeGuard["_Vector | _Image"]:
    return isinstance(coder, _Vector | _Image) and coder.normalize


def _centers(coder: nn.Module) -> bool:
    return isinstance(coder, _Image) and coder.background is not None


def _channels_last(first: int, middle: int, last: int) -> bool:
    """Two equal sides are the picture's. Failing that, the channels are the shorter end."""
    return first == middle or (middle != last and last < first)


class _OneHot(nn.Module):
    element: Tensor
    value: Tensor

    def __init__(self, leaf: Leaf, rows: int) -> None:
        super().__init__()
        self._size = rows * leaf.size
        choices = leaf.choices() * rows
        low = np.tile(leaf.bounds()[0], rows)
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
    """Bounded values go to [0, 1]. Others are normalised, channel by channel.

    Attributes:
        follows_values: 1 stands for a channel's largest value so far, and not for the upper bound.
        background: if there is one, it is 0, and not the lower bound.
    """

    seen: Tensor  # How far each channel's values have risen above the lower bound.

    def __init__(self, leaf: Leaf, rows: int, settings: AlgoSettings) -> None:
        super().__init__()
        normalize, scale = OBS_SCALINGS[settings.normalize_obs]
        self._shape = (rows * math.prod(leaf.shape[:-3]), *(1, *leaf.shape)[-3:])
        self._channels_last = len(leaf.shape) > 2 and _channels_last(*leaf.shape[-3:])
        channels = self._shape[3 if self._channels_last else 1]
        low = min(leaf.low)
        width = max(leaf.high) - min(leaf.low)
        self._low, self._width = (low, width) if scale and 0 < width < WIDEST_BOUND else (0.0, 1.0)
        self.follows_values = scale == "largest" and self._width > 1
        if self.follows_values:
            self.register_buffer("seen", torch.zeros(self._shape[0] * channels, 1, 1))
        self.normalize = normalize and width >= WIDEST_BOUND
        if self.normalize:
            pixel = Leaf(kind="box", shape=(channels,), dtype=leaf.dtype)
            self.channels = _Vector(pixel, self._shape[0], scale=False, normalize=True)
        self.background: Background | None = None
        planes = self._planes(torch.empty(self._shape)).shape[1:]
        if width < WIDEST_BOUND and settings.centers(is_large(planes)):
            self.background = Background(planes, self._low)

    def forward(self, x: Tensor) -> Tensor:
        if self.normalize:
            pixels = self._planes(x).movedim(1, -1)
            return self.channels(pixels).view(pixels.shape).movedim(-1, 1)
        x = self._planes(x).to(torch.float32, copy=True)
        width = torch.where(self.seen > 0, self.seen, self._width) if self.follows_values else self._width
        if self.background is not None:
            x = x.sub_(self.background.mean)
        elif self._low:
            x = x.sub_(self._low)
        return x.div_(width)

    def observe_bounded(self, x: Tensor, weight: Tensor) -> None:
        if self.follows_values:
            self._widen(x)
        if self.background is not None:
            self.background.observe(self._planes(x), weight)

    def _widen(self, x: Tensor) -> None:
        # torch finds no maximum of unsigned numbers that are wider than a byte.
        largest = self._planes(x if x.dtype is torch.uint8 else x.float()).amax(dim=(0, 2, 3))
        self.seen.copy_(torch.maximum(self.seen, largest.float()[:, None, None] - self._low))

    def observe(self, x: Tensor, weight: Tensor) -> None:
        pixels = self._planes(x).movedim(1, -1)
        self.channels.observe(pixels, weight[:, None, None].expand(pixels.shape[:3]).flatten())

    def _planes(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, *self._shape)
        return (x.permute(0, 1, 4, 2, 3) if self._channels_last else x).flatten(1, 2)


class _Vector(nn.Module):
    """Bounded elements go to [-1, 1]. Normalising replaces that, once there are statistics."""

    centre: Tensor
    spread: Tensor
    first_spread: Tensor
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

    def forward(self, x: Tensor) -> Tensor:
        # A worker calls this at every step, and a call that changes nothing costs as much as any other.
        if x.shape[1:] != (self._size,):
            x = x.reshape(-1, self._size)
        if self._shifts:
            centre = self.centre
            x = ((x if x.dtype is centre.dtype else x.to(centre.dtype)) - centre).div_(self.spread)
        if self.normalize:
            x = x.clamp_(-_CLIP, _CLIP)
        return x if x.dtype is torch.float32 else x.float()

    def observe(self, x: Tensor, weight: Tensor) -> None:
        x = x.reshape(-1, self._size).double()
        weight = weight.double()[:, None]
        count, mean, variance = self.moments
        total = (count + weight.sum()).clamp_min(1e-12)  # A block may hold no step of this policy.
        new_mean = mean + (weight * (x - mean)).sum(0) / total
        squares = count * (variance + (mean - new_mean) ** 2) + (weight * (x - new_mean) ** 2).sum(0)
        self.moments.copy_(torch.stack([total, new_mean, squares / total]))
        self.centre.copy_(new_mean)
        # An element that has never varied keeps its first units. A spread near zero would send every
        # value that it takes later to the clip.
        deviation = (squares / total).sqrt()
        varies = deviation > _ROUNDING * new_mean.abs()
        self.spread.copy_(torch.where(varies, (squares / total + 1e-12).sqrt(), self.first_spread))
