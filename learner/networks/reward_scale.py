"""The unit in which an algorithm counts rewards, so that their scale does not change what it learns."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from learner.batch import Batch

LARGEST_REWARD = 10.0  # In units. Without this cap, the rarer a reward is, the larger it would become.
_INHERITED_WITHIN = 10  # An earlier run's unit is kept unless it is this many times too large.
_WINDOW = 20_000  # Samples that the mean square is taken over.


class RewardScale(nn.Module):
    """The unit is the largest root mean square of a step's reward so far, or a tenth of the largest reward.

    It never falls, so it soon stands still. It is part of the policy because workers need it for first
    priorities.

    Attributes:
        unit: 1 if it is off, and until a reward has been other than zero.
    """

    unit: Tensor
    moments: Tensor  # The weighted count, the mean square, and the unit that this run's rewards call for.
    inherited: Tensor  # The unit of the run in `init.run`, or zero.

    def __init__(self, is_on: bool) -> None:
        super().__init__()
        self.is_on = is_on
        self.register_buffer("unit", torch.ones(()), persistent=is_on)
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64), persistent=is_on)
        self.register_buffer("inherited", torch.zeros((), dtype=torch.float64), persistent=is_on)

    def inherit(self) -> None:
        """Start again on another task, whose rewards may be far smaller."""
        self.inherited.copy_(self.unit if self.moments[2] > 0 else self.inherited)
        self.moments.zero_()

    def observe(self, reward: Tensor, n_step: Tensor, weight: Tensor) -> None:
        """Each reward is the sum over `n_step` steps. A sequence's steps share one weight."""
        if not self.is_on:
            return
        weight = weight.double().reshape(*weight.shape, *[1] * (reward.ndim - weight.ndim)) * (n_step > 0)
        reward = reward.double() * (weight > 0)
        count, mean_square, unit = self.moments
        total = count.clamp_max(_WINDOW) + weight.sum()
        squares = (reward / n_step.clamp_min(1)).square()
        mean_square = mean_square + (weight * (squares - mean_square)).sum() / total.clamp_min(1e-12)
        unit = torch.stack([unit, mean_square.sqrt(), reward.abs().max() / LARGEST_REWARD]).max()
        self.moments.copy_(torch.stack([total, mean_square, unit]))
        keeps_inherited = (unit == 0) | (self.inherited <= _INHERITED_WITHIN * unit)
        unit = torch.where(keeps_inherited, torch.maximum(unit, self.inherited), unit)
        self.unit.copy_(torch.where(unit > 0, unit, 1.0))

    def scaled(self, batch: Batch) -> Batch:
        return replace(batch, reward=batch.reward / self.unit) if self.is_on else batch

    def scaled_in_worker(self, reward: np.ndarray) -> np.ndarray:
        """These rewards may be larger than any that the learner has seen."""
        if not self.is_on:
            return reward
        known = float(self.unit) if self.moments[2] > 0 else float(self.inherited)
        unit = max(known, float(np.abs(reward).max()) / LARGEST_REWARD)
        return reward / (unit or 1.0)
