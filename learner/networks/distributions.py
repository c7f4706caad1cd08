"""Output layers that make a distribution over a policy's actions."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from learner.batch import Features
from replay_service.data.spec import ACTION_MASK, strides

_NEVER = -1e9  # A logit. It is finite, so that a mask of all zeros gives no NaN.


def _output_layer(size: int, count: int) -> nn.Linear:
    """Small weights start the policy alike in all states (Andrychowicz et al., 2021)."""
    layer = nn.Linear(size, count)
    with torch.no_grad():
        layer.weight.mul_(0.01)
        layer.bias.zero_()
    return layer


class Categorical(nn.Module):
    """An independent choice for each of `factors`. An action is one index over all their combinations."""

    places: Tensor
    sizes: Tensor
    strides: Tensor

    def __init__(self, size: int, factors: tuple[int, ...]) -> None:
        super().__init__()
        self.linear = _output_layer(size, sum(factors))
        self._single = len(factors) == 1
        sizes = torch.tensor(factors)
        choice = torch.arange(max(factors))
        # Each factor's logits, in a row. Shorter rows are filled with one more logit, which is _NEVER.
        places = torch.where(
            choice < sizes[:, None], (sizes.cumsum(0) - sizes)[:, None] + choice, sum(factors)
        )
        for name, values in ("places", places), ("sizes", sizes), ("strides", torch.tensor(strides(factors))):
            self.register_buffer(name, values, persistent=False)

    def choose(self, x: Tensor, obs: Features, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """An action [N] and its log-probability [N]; the likeliest one without an `rng`."""
        log_probs = noisy = self._log_probs(x, obs)
        if rng is not None:
            noisy = log_probs + torch.from_numpy(rng.gumbel(size=log_probs.shape))
        choices = noisy.argmax(dim=2, keepdim=True)
        return (choices[..., 0] * self.strides).sum(dim=1), log_probs.gather(2, choices).sum(dim=(1, 2))

    def judge(self, x: Tensor, obs: Features, action: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probability of each action [N], and the mean entropy."""
        log_probs = self._log_probs(x, obs)
        choices = action[:, None] if self._single else action[:, None] // self.strides % self.sizes
        entropy = (log_probs.exp() * log_probs).sum() / -len(x)
        return log_probs.gather(2, choices[..., None]).sum(dim=(1, 2)), entropy

    def _log_probs(self, x: Tensor, obs: Features) -> Tensor:
        logits = self.linear(x)
        if ACTION_MASK in obs:
            logits = logits.masked_fill(obs[ACTION_MASK] <= 0, _NEVER)
        if self._single:
            return logits[:, None].log_softmax(dim=2)
        return nn.functional.pad(logits, (0, 1), value=2 * _NEVER)[:, self.places].log_softmax(dim=2)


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
