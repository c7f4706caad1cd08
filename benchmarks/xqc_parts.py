"""XQC with one part of its critics taken out, for ablation.py."""

from torch import nn

from learner.algorithms.xqc import XQC
from learner.networks.categorical_critics import BatchNorm


class NoWeightNorm(XQC):
    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        self.critics.normalize_weights = lambda: None


class SquaredLoss(XQC):
    """The critics are the same, but only their means are trained."""

    def _critic_losses(self, log_chances, target):
        return (self._mean(log_chances.exp()) - self._mean(target)).square()


class _LayerNorm(BatchNorm):
    def forward(self, x, running):
        return self.shift + self.gain * nn.functional.layer_norm(x, x.shape[-1:])


class _NoNorm(BatchNorm):
    def forward(self, x, running):
        return self.gain * x


class LayerNorm(XQC):
    """Layer norm in the place of batch norm, with the same parameters."""

    def __init__(self, policy, settings, rng):
        super().__init__(policy, settings, rng)
        for critics in (self.critics, self.target.network):
            critics.input_norm.__class__ = _NoNorm
            for norm in critics.norms:
                norm.__class__ = _LayerNorm
