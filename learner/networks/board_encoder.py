"""An encoder for board games in which a line of four decides."""

from torch import nn

from learner.networks.encoder import Encoder

_LINE = 4
_FILTERS = 64


class BoardEncoder(Encoder):
    """For `algo.encoder`. It has one convolution, whose filters each see a whole line."""

    def convolutions_for(self, shape: tuple[int, ...]) -> nn.Module:
        channels, *sides = shape
        return nn.Sequential(nn.Conv2d(channels, _FILTERS, min(_LINE, *sides)), nn.ReLU(), nn.Flatten())
