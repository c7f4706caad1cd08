"""From a network's inputs to one vector, and the layers that follow it."""

from collections.abc import Mapping
from itertools import pairwise, zip_longest

import torch
from torch import Tensor, nn

from apex_plumbing.objects import import_named
from apex_plumbing.sections import ConfigError
from learner.batch import Features
from learner.networks.copies import apart_from
from learner.networks.sets import SetEncoder
from learner.settings import AlgoSettings

Shapes = Mapping[str, tuple[int, ...]]

MEMORY = ":memory"  # The input that `algo.lstm` adds. No leaf or view can have this name.

_NATURE_SIDE = 36  # The smallest image that the convolutions of Mnih et al. (2015) can take.


def is_large(shape: tuple[int, ...]) -> bool:
    """Whether an image, [channels, height, width], gets three convolutions and not one."""
    return min(shape[1:]) >= _NATURE_SIDE


class Encoder(nn.Module):
    """Convolves each image, pools each set, and joins the results with the vectors."""

    def __init__(self, shapes: Shapes) -> None:
        super().__init__()
        self._names = list(shapes)
        self._images = [name for name, shape in shapes.items() if len(shape) == 3]
        self.convolutions = nn.ModuleList(self.convolutions_for(shapes[name]) for name in self._images)
        self._sets = [name for name, shape in shapes.items() if len(shape) == 2]
        self.set_encoders = nn.ModuleList(SetEncoder(shapes[name][1]) for name in self._sets)

    def forward(self, obs: Features) -> Tensor:
        if self._images:
            # With the channels innermost in memory, convolutions are faster by a third.
            planes = [obs[name].contiguous(memory_format=torch.channels_last) for name in self._images]
            features = [net(image) for net, image in zip(self.convolutions, planes, strict=True)]
            obs = obs | dict(zip(self._images, features, strict=True))
        if self._sets:
            pairs = zip(self._sets, self.set_encoders, strict=True)
            obs = obs | {name: encoder(obs[name]) for name, encoder in pairs}
        return torch.cat([obs[name] for name in self._names], dim=1) if len(obs) > 1 else obs[self._names[0]]

    def convolutions_for(self, shape: tuple[int, ...]) -> nn.Module:
        channels = shape[0]
        layers = list[nn.Module]()
        for width, kernel, stride in (
            [(32, 8, 4), (64, 4, 2), (64, 3, 1)] if is_large(shape) else [(16, min(3, *shape[1:]), 1)]
        ):
            layers += [nn.Conv2d(channels, width, kernel, stride), nn.ReLU()]
            channels = width
        return nn.Sequential(*layers, nn.Flatten())


class _BesideMemory(nn.Module):
    """An encoder need not know of the memory, which is joined to its output."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, obs: Features) -> Tensor:
        others = {name: values for name, values in obs.items() if name != MEMORY}
        return torch.cat([self.encoder(others), obs[MEMORY]], dim=1)


def make_encoder(shapes: Shapes, settings: AlgoSettings) -> tuple[nn.Module, int]:
    """The built-in encoder or the user's, and the size of its output."""
    if MEMORY in shapes:
        encoder, size = make_encoder({name: shapes[name] for name in shapes if name != MEMORY}, settings)
        return _BesideMemory(encoder), size + shapes[MEMORY][0]
    kind = import_named(settings.encoder, "algo.encoder") if settings.encoder else Encoder
    try:
        encoder = kind(dict(shapes))
        if settings.encoder and isinstance(encoder, nn.Module):
            # A layer that two calls both return was built beforehand. Copy it, or networks would share it.
            with torch.random.fork_rng(devices=[]):
                encoder = apart_from(encoder, kind(dict(shapes)))
        with torch.no_grad():
            output = encoder({name: torch.zeros(2, *shape) for name, shape in shapes.items()})
        _, size = output.shape
    except Exception as error:
        contract = f"built from the shapes {dict(shapes)}, that maps a dict of such tensors to [N, features]"
        raise ConfigError(
            f"algo.encoder: {settings.encoder} should be a torch module, {contract} ({error!r})"
        ) from error
    return encoder, size


class Torso(nn.Module):
    """An encoder and the hidden layers after it. `size` is the width of its output."""

    def __init__(self, shapes: Shapes, settings: AlgoSettings) -> None:
        super().__init__()
        self.encoder, size = make_encoder(shapes, settings)
        self.names = list(shapes)
        sizes = [size, *settings.hidden]
        self.size = sizes[-1]
        self.linears = nn.ModuleList(nn.Linear(before, after) for before, after in pairwise(sizes))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in settings.hidden if settings.layer_norm)

    def forward(self, obs: Features) -> Tensor:
        x: Tensor = self.encoder({name: obs[name] for name in self.names})
        for linear, norm in zip_longest(self.linears, self.norms):
            x = linear(x)
            if norm is not None:
                x = norm(x)
            x = x.relu()
        return x
