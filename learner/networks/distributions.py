"""Output layers that make a distribution over a policy's actions."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from learner.batch import Features
from learner.networks.parts import Parts
from learner.networks.sets import EntityScores, Picks
from replay_service.data.spec import ACTION_MASK

_NEVER = -1e9  # A logit. It is finite, so that a mask of all zeros gives no NaN.
_SMALL = 0.01  # Small last weights start the policy alike in all states (Andrychowicz et al., 2021).


def _output_layer(size: int, count: int) -> nn.Linear:
    layer = nn.Linear(size, count)
    with torch.no_grad():
        layer.weight.mul_(_SMALL)
        layer.bias.zero_()
    return layer


class Categorical(nn.Module):
    """An independent choice for each of `factors`. An action is one index over all their combinations."""

    def __init__(self, size: int, factors: tuple[int, ...], picks: Picks | None) -> None:
        super().__init__()
        self.parts = Parts(factors)
        self.scores = EntityScores(size, picks) if picks else None
        if self.scores is None:
            self.linear = _output_layer(size, sum(factors))
        else:
            self.scores.last.weight.data.mul_(_SMALL)

    def choose(self, x: Tensor, obs: Features, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """An action [N] and its log-probability [N]; the likeliest one without an `rng`."""
        log_probs = noisy = self._log_probs(x, obs)
        if rng is not None:
            noisy = log_probs + torch.from_numpy(rng.gumbel(size=log_probs.shape))
        choices = noisy.argmax(dim=2, keepdim=True)
        return self.parts.action(choices[..., 0]), log_probs.gather(2, choices).sum(dim=(1, 2))

    def judge(self, x: Tensor, obs: Features, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each action [N], and the mean entropy."""
        log_probs = self._log_probs(x, obs)
        choices = self.parts.choices(action)
        entropy = (log_probs.exp() * log_probs).sum() / -len(x)
        return log_probs.gather(2, choices[..., None]).sum(dim=(1, 2)), entropy

    def _log_probs(self, x: Tensor, obs: Features) -> Tensor:
        logits = self.linear(x) if self.scores is None else self.scores(x, obs)
        if ACTION_MASK in obs:
            logits = logits.masked_fill(obs[ACTION_MASK] <= 0, _NEVER)
        return self.parts.table(logits, 2 * _NEVER).log_softmax(dim=2)


class Gaussian(nn.Module):
    """Its deviation is learnt, and the same in all states. Actions are clipped only for the environment."""

    def __init__(self, size: int, count: int, std: float) -> None:
        super().__init__()
        self.linear = _output_layer(size, count)
        self.log_std = nn.Parameter(torch.full((count,), math.log(std)))
        self._constant = count * 0.5 * math.log(2 * math.pi)

    def choose(self, x: Tensor, obs: Features, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        mean = self.linear(x)
        if rng is None:
            return mean, self._log_density(torch.zeros_like(mean))
        noise = torch.from_numpy(rng.standard_normal(mean.shape, np.float32))
        return torch.addcmul(mean, self.log_std.exp(), noise), self._log_density(noise)

    def judge(self, x: Tensor, obs: Features, action: Tensor) -> tuple[Tensor, Tensor]:
        """A deviation above 1 only puts more actions on the bounds, so it earns no more entropy."""
        noise = (action - self.linear(x)) / self.log_std.exp()
        return self._log_density(noise), (self.log_std.clamp(max=0) + 0.5).sum() + self._constant

    def _log_density(self, noise: Tensor) -> Tensor:
        return -0.5 * noise.square().sum(dim=1) - (self.log_std.sum() + self._constant)
