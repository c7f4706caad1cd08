"""The unit in which an algorithm counts rewards, so that their scale does not change what it learns."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from learner.batch import Batch
from learner.networks.reward_level import WILD, RewardLevel
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.window import Window

LARGEST_REWARD = 10.0  # In units. Without this cap, the rarer a reward is, the larger it would become.
_INHERITED_WITHIN = 10  # An earlier run's unit is kept unless it is this many times too large.
_WINDOW = 20_000  # Samples that the mean square is taken over.


class RewardScale(nn.Module):
    """The unit is the largest root mean square of a step's reward so far, or a tenth of the largest reward.

    Both are of the rewards as the `level` leaves them, and a wild one has no say. The unit falls only if it
    was set by a reward that turns out to be wild or off centre, so it soon stands still.

    It is part of the policy because workers need it for first priorities.

    Attributes:
        unit: 1 if it is off, and until a reward has been other than zero.
    """

    unit: Tensor
    moments: Tensor  # The weighted count, the mean square, and the unit that this run's rewards call for.
    inherited: Tensor  # The unit of the run in `init.run`, or zero.

    def __init__(self, window: Window, is_on: bool = True) -> None:
        super().__init__()
        self.is_on = is_on
        self.level = RewardLevel(window, is_on)
        self.register_buffer("unit", torch.ones(()), persistent=is_on)
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64), persistent=is_on)
        self.register_buffer("inherited", torch.zeros((), dtype=torch.float64), persistent=is_on)

    def inherit(self) -> None:
        """Start again on another task, whose rewards may be far smaller."""
        self.inherited.copy_(self.unit if self.moments[2] > 0 else self.inherited)
        self.moments.zero_()
        self.level.inherit()

    def observe(
        self, reward: Tensor, n_step: Tensor, weight: Tensor, news: SeenRewards | None = None
    ) -> None:
        """Each reward is the sum over `n_step` steps. A sequence's steps share one weight.

        Args:
            news: what replay has seen, if that has changed. Only then is the device read.
        """
        if not self.is_on:
            return
        weight = weight.double().reshape(*weight.shape, *[1] * (reward.ndim - weight.ndim)) * (n_step > 0)
        if news is not None:
            self.level.observe(news, reward, n_step, weight)
            self._forget_if_too_large()
        reward = self.level.centred(reward, n_step, wild=1).double() * (weight > 0)
        count, mean_square, unit = self.moments
        total = count.clamp_max(_WINDOW) + weight.sum()
        squares = (reward / n_step.clamp_min(1)).square()
        mean_square = mean_square + (weight * (squares - mean_square)).sum() / total.clamp_min(1e-12)
        largest = torch.maximum(reward.abs().max(), self.level.size)
        unit = torch.stack([unit, mean_square.sqrt(), largest / LARGEST_REWARD]).max()
        self.moments.copy_(torch.stack([total, mean_square, unit]))
        keeps_inherited = (unit == 0) | (self.inherited <= _INHERITED_WITHIN * unit)
        unit = torch.where(keeps_inherited, torch.maximum(unit, self.inherited), unit)
        self.unit.copy_(torch.where(unit > 0, unit, 1.0))

    def scaled(self, batch: Batch, wild: float = WILD) -> Batch:
        if not self.is_on:
            return batch
        return replace(batch, reward=self.level.centred(batch.reward, batch.n_step, wild) / self.unit)

    def unscaled(self, value: Tensor) -> Tensor:
        """A mean of values that were learnt from `scaled` rewards, in the environment's terms."""
        return value * self.unit + self.level.offset

    def scaled_in_worker(self, reward: np.ndarray, n_step: np.ndarray) -> np.ndarray:
        """These rewards may be larger than any that the learner has seen."""
        if not self.is_on:
            return reward
        reward = reward - float(self.level.centre) * self.level.spans.numpy()[n_step]
        known = float(self.unit) if self.moments[2] > 0 else float(self.inherited)
        unit = max(known, float(np.abs(reward).max()) / LARGEST_REWARD)
        return reward / (unit or 1.0)

    def _forget_if_too_large(self) -> None:
        """A unit that the usual rewards cannot give came from a wild or uncentred one, before they varied."""
        largest = self.level.size * (self.level.spans[-1] / LARGEST_REWARD).clamp_min(1)
        self.moments.mul_((largest == 0) | (self.moments[2] <= 2 * largest))
