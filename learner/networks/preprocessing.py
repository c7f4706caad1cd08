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
from learner.networks.parts import Parts
from learner.networks.sets import Picks
from learner.networks.vector_scale import WIDEST_BOUND, VectorScale
from learner.settings import OBS_SCALINGS, AlgoSettings
from replay_service.data.entities import places
from replay_service.data.leaf import Leaf
from replay_service.data.spec import ACTION_MASK, Spec
from replay_service.data.views import Views

_WIDEST_ONE_HOT = 2**17


class Preprocessing(nn.Module):
    """Encodes each input: discrete values one-hot, images as [channels, height, width], the rest flat.

    A set becomes [places, features], as `sets.py` takes it.

    Attributes:
        shapes: the shape of one encoded row of each input that the policy sees.
        critic_shapes: the same, with the privileged inputs too.
        picks: the set whose entities the action chooses among, if there is one.
    """

    def __init__(self, views: Views, settings: AlgoSettings) -> None:
        super().__init__()
        spec = views.spec
        coders: list[nn.Module] = []
        for name, leaf in views.inputs.items():
            rows = views.stacked.get(name, 1)
            if name == ACTION_MASK:
                coders.append(VectorScale(leaf, rows, scale=False, normalize=False))
            elif name == "last_actions" and leaf.kind == "discrete" and _reads_by_part(spec, rows, settings):
                coders.append(_ChoicesOfActions(spec.factors, rows))
            elif leaf.kind == "set":
                coders.append(_Entities(name, leaf, rows, settings))
            elif leaf.is_image:
                coders.append(_Image(leaf, rows, settings))
            else:
                coders.append(_flat_coder(name, leaf, rows, settings))
        if settings.normalize_obs is True and not any(map(_normalizes, coders)):
            raise ConfigError("algo.normalize_obs has no effect: no input is a vector or an unbounded image")
        if settings.center_images is True and not any(map(_centers, coders)):
            raise ConfigError("algo.center_images has no effect: no input is an image with bounds")
        self.coders = nn.ModuleList(coders)
        self._named = dict(zip(views.inputs, coders, strict=True))
        blank = self({name: torch.from_numpy(values) for name, values in views.blank(1).items()})
        if spec.mask or spec.picks:  # It only limits the choice.
            del blank[ACTION_MASK]
        self.critic_shapes = {name: tuple(values.shape[1:]) for name, values in blank.items()}
        self.shapes = {name: self.critic_shapes[name] for name in blank if not views.inputs[name].privileged}
        self.picks = Picks(spec.picks, self.shapes[spec.picks][1], spec.factors[0]) if spec.picks else None

    def forward(self, inputs: Features) -> Features:
        """[N, ...] in, [N, *shapes[name]] out. Acting gives no privileged input."""
        return {name: coder(inputs[name]) for name, coder in self._named.items() if name in inputs}

    def observe(self, inputs: Features, weight: Tensor) -> None:
        """Fold N weighted rows into the statistics that normalise."""
        for name, coder in self._named.items():
            if _normalizes(coder):
                coder.observe(inputs[name], weight)
            elif isinstance(coder, _Image):
                coder.observe_bounded(inputs[name], weight)

    def inherit(self) -> None:
        """Start again on another task."""
        for part in self.modules():
            if isinstance(part, VectorScale) and part.normalize:
                part.inherit()

    def normalizes(self, name: str) -> bool:
        """Whether running statistics scale this input, and not its bounds."""
        return name in self._named and _normalizes(self._named[name])


def _reads_by_part(spec: Spec, rows: int, settings: AlgoSettings) -> bool:
    is_too_wide = len(spec.factors) > 1 and rows * math.prod(spec.factors) > _WIDEST_ONE_HOT
    return is_too_wide or settings.chooses_by_part(spec)


def _flat_coder(name: str, leaf: Leaf, rows: int, settings: AlgoSettings) -> nn.Module:
    if leaf.kind == "box":
        normalize, scale = OBS_SCALINGS[settings.normalize_obs]
        return VectorScale(leaf, rows, scale is not None, normalize)
    if (width := rows * sum(leaf.choices())) > _WIDEST_ONE_HOT:
        wide = f"{name} would be {width:,} one-hot inputs, and the limit is {_WIDEST_ONE_HOT:,}"
        raise ConfigError(f"{wide}; split it into smaller parts, or make it a Box")
    return _OneHot(leaf, rows)


def _normalizes(coder: nn.Module) -> TypeGuard["VectorScale | _Image | _Entities"]:
    return isinstance(coder, VectorScale | _Image | _Entities) and coder.normalize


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


class _ChoicesOfActions(nn.Module):
    """Past actions, counted from 1, with each part's choice one-hot. Zero is no action yet."""

    def __init__(self, factors: tuple[int, ...], rows: int) -> None:
        super().__init__()
        self.parts = Parts(factors)
        choices = Leaf(kind="discrete", shape=(len(factors),), dtype="int64", low=(1,), high=factors)
        self.one_hot = _OneHot(choices, rows)

    def forward(self, x: Tensor) -> Tensor:
        return self.one_hot((self.parts.choices((x - 1).clamp_min(0)) + 1) * (x > 0)[..., None])


class _Entities(nn.Module):
    """Encodes each entity of a set alike. Those of stacked frames make one set, marked with their frames."""

    frames: Tensor

    def __init__(self, name: str, leaf: Leaf, rows: int, settings: AlgoSettings) -> None:
        super().__init__()
        self._places = [at for _, at in places(leaf)]
        self.coders = nn.ModuleList(_flat_coder(name, part, 1, settings) for part in leaf.entity)
        self.normalize = any(map(_normalizes, self.coders))
        self._shape = (rows * leaf.shape[0], leaf.shape[1])
        frames = torch.eye(rows).repeat_interleave(leaf.shape[0], dim=0)[:, :-1]  # The newest has no mark.
        self.register_buffer("frames", frames, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x.reshape(-1, self._shape[1])
        parts = [coder(x[:, at]) for coder, at in zip(self.coders, self._places, strict=True)]
        encoded = torch.cat([x[:, :1].float(), *parts], dim=1)
        encoded = encoded.reshape(-1, self._shape[0], encoded.shape[1])
        if self.frames.shape[1]:
            encoded = torch.cat([encoded, self.frames.expand(encoded.shape[0], -1, -1)], dim=2)
        return encoded * encoded[..., :1]

    def observe(self, x: Tensor, weight: Tensor) -> None:
        """Only some rows are read, and most places may be empty. So a set's entities take turns in them."""
        x = x.reshape(-1, *self._shape)
        is_there = x[..., 0] > 0
        count = is_there.sum(dim=1)
        turn = torch.arange(len(x), device=x.device) % count.clamp_min(1)
        place = (is_there.cumsum(dim=1) > turn[:, None]).long().argmax(dim=1)
        entities = x[torch.arange(len(x), device=x.device), place]
        for coder, at in zip(self.coders, self._places, strict=True):
            if _normalizes(coder):
                coder.observe(entities[:, at], weight * (count > 0))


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
            self.channels = VectorScale(pixel, self._shape[0], scale=False, normalize=True)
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
