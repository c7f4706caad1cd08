"""IMPALA's residual network (Espeholt et al., 2018), twice as wide, as Beyond The Rainbow has it."""

from itertools import pairwise

from torch import Tensor, nn

from learner.networks.encoder import Encoder

_WIDTHS = (32, 64, 64)


class ResidualEncoder(Encoder):
    """For `algo.encoder`. It has fifteen convolutions for each image, which need a GPU."""

    def convolutions_for(self, shape: tuple[int, ...]) -> nn.Module:
        layers = list[nn.Module]()
        for before, after in pairwise([shape[0], *_WIDTHS]):
            layers += [_convolution(before, after), _halving(), _Block(after), _Block(after)]
        return nn.Sequential(*layers, nn.ReLU(), _halving(), nn.Flatten())


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = _convolution(width, width)
        self.second = _convolution(width, width)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu())


def _convolution(before: int, after: int) -> nn.Module:
    return nn.Conv2d(before, after, kernel_size=3, padding=1)


def _halving() -> nn.Module:
    return nn.MaxPool2d(kernel_size=3, stride=2, padding=1)
