"""Two batch-normalised critics that each give a distribution over values, run as one batched network."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from learner.batch import Features
from learner.networks.encoder import Shapes, make_encoder
from learner.settings import AlgoSettings
from learner.sharing.split import average

_ALL = slice(None)
_CRITICS = 2
_MOMENTUM = 0.01
_LEAST_VARIANCE = 1e-5
# The initial logits fall by this much from the middle bin to the outer ones. A backup narrows a distribution
# by only gamma, so a uniform start would hide small values for thousands of updates.
_FIRST_FALL = 15.0


class BatchNorm(nn.Module):
    """Normalises [critics, rows, width] over its rows. Each call says which statistics to use."""

    mean: Tensor
    variance: Tensor
    shift: Tensor

    def __init__(self, critics: int, width: int, *, centres: bool = True, shifts: bool = True) -> None:
        super().__init__()
        self._centres = centres
        self.gain = nn.Parameter(torch.ones(critics, 1, width))
        if shifts:
            self.shift = nn.Parameter(torch.zeros(critics, 1, width))
        else:
            self.register_buffer("shift", torch.zeros(critics, 1, width))
        self.register_buffer("mean", torch.zeros(critics, 1, width))
        self.register_buffer("variance", torch.ones(critics, 1, width))

    def forward(self, x: Tensor, running: bool) -> Tensor:
        mean = average(x.mean(dim=1, keepdim=True)) if self._centres and not running else self.mean
        centred = x - mean
        variance = self.variance if running else average(centred.square().mean(dim=1, keepdim=True))
        if self.training and not running:
            self.mean.lerp_(mean.detach(), _MOMENTUM)
            self.variance.lerp_(variance.detach(), _MOMENTUM)
        return torch.addcmul(self.shift, centred, self.gain * (variance + _LEAST_VARIANCE).rsqrt())


class CategoricalCritics(nn.Module):
    """The two critics share the encoder, and the normalisation of their inputs."""

    def __init__(self, shapes: Shapes, action_size: int, bins: int, settings: AlgoSettings) -> None:
        super().__init__()
        self.encoder, size = make_encoder(shapes, settings)
        sizes = [size + action_size, *settings.hidden]
        # The next norm would undo a shift. Its gradient would be only rounding, which Adam turns into steps.
        self.input_norm = BatchNorm(1, sizes[0], shifts=False)
        self.weights = nn.ParameterList(torch.randn(_CRITICS, *shape) for shape in pairwise(sizes))
        # The first layer's outputs are centred as its inputs are, so their mean would be only rounding too.
        self.norms = nn.ModuleList(
            BatchNorm(_CRITICS, width, centres=layer > 0) for layer, width in enumerate(settings.hidden)
        )
        bound = sizes[-1] ** -0.5  # nn.Linear draws its first weights within the same bound.
        self.last_weight = nn.Parameter(torch.empty(_CRITICS, sizes[-1], bins).uniform_(-bound, bound))
        self.last_bias = nn.Parameter(-_FIRST_FALL * torch.linspace(-1, 1, bins).abs().repeat(_CRITICS, 1, 1))
        self.normalize_weights()

    def forward(self, obs: Features, action: Tensor, running: bool = False, rows: slice = _ALL) -> Tensor:
        """[N, ...] to logits [2, N, bins].

        Args:
            running: normalise by earlier batches, and not by this one.
            rows: give only their logits. The other rows still count in the normalisation.
        """
        x = torch.cat([self.encoder(obs), action], dim=1)
        x = self.input_norm(x[None], running).expand(_CRITICS, -1, -1)
        for weight, norm in zip(self.weights, self.norms, strict=True):
            x = norm(x @ weight, running).relu()
        return torch.baddbmm(self.last_bias, x[:, rows], self.last_weight)

    def normalize_weights(self) -> None:
        """Give each hidden unit's weights length 1. Longer ones would compute the same, but learn slower."""
        with torch.no_grad():
            for weight in self.weights:
                weight.div_(torch.linalg.vector_norm(weight, dim=1, keepdim=True))
