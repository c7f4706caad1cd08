"""The part of a picture that seldom changes. See docs/algorithms.md#centred-images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_MOST_ROWS = 64  # Only this many of a block's pictures are read. As floats, all could take gigabytes.


class Background(nn.Module):
    """Each pixel's weighted mean so far, [channels, height, width]."""

    mean: Tensor
    count: Tensor

    def __init__(self, shape: Sequence[int], first_value: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.full(shape, float(first_value)))
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))

    def observe(self, pictures: Tensor, weight: Tensor) -> None:
        """Fold in some of `pictures` [N, channels, height, width], which have the weights [N]."""
        some = slice(None, None, math.ceil(len(pictures) / _MOST_ROWS))
        self.count.add_(weight[some].sum())
        shares = weight[some] / self.count.clamp_min(1e-12)  # A block may hold no step of this policy.
        differences = pictures[some].float() - self.mean
        self.mean.add_((shares[:, None, None, None] * differences).sum(dim=0))
