"""Two action-value networks, run as one batched network."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from learner.batch import Features
from learner.networks.encoder import Shapes, make_encoder
from learner.settings import AlgoSettings


class TwinCritics(nn.Module):
    """Each layer is one batched product for both critics. They share the encoder."""

    def __init__(self, shapes: Shapes, action_size: int, settings: AlgoSettings) -> None:
        super().__init__()
        self.encoder, size = make_encoder(shapes, settings)
        self._layer_norm = settings.layer_norm
        sizes = [size + action_size, *settings.hidden, 1]
        self._layers = []
        for index, (before, after) in enumerate(pairwise(sizes)):
            bound = before**-0.5  # nn.Linear draws its first weights within the same bound.
            weight, bias = (
                nn.Parameter(torch.empty(2, rows, after).uniform_(-bound, bound)) for rows in (before, 1)
            )
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self._layers.append((f"weight{index}", f"bias{index}"))

    def forward(self, obs: Features, action: Tensor, frozen: bool = False) -> Tensor:
        """[B, ...] to [2, B]. If `frozen`, the layers after the encoder get no gradient."""
        x = torch.cat([self.encoder(obs), action], dim=1).expand(2, -1, -1)
        for index, names in enumerate(self._layers):
            if index:
                x = (layer_norm(x, x.shape[2:]) if self._layer_norm else x).relu_()
            weight, bias = (getattr(self, name).detach() if frozen else getattr(self, name) for name in names)
            x = torch.baddbmm(bias, x, weight)
        return x.squeeze(2)
