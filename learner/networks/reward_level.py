"""Takes a constant off the rewards, and caps a wild one. See docs/algorithms.md#rewards."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.window import Window

WILD = 30.0  # A reward counts for at most this many times the `size`.


class RewardLevel(nn.Module):
    """The centre is set once, so that the values do not drift under the network that learns them.

    Where an episode can end early, a constant is part of the task: it rewards lasting, or hurrying. So from
    the first such end, the centre is zero.

    Attributes:
        centre: what is taken off each step's reward.
        size: how far from the centre a few rewards have been. While that is zero, none is capped.
        offset: what the centre takes off a value, on average.
        awaits_centre: 1 until the rewards have varied, or an episode has ended early.
        has_values: 1 once values are being learnt around the centre, in this run or in `init.run`.
        spans: by a return's number of steps, the sum of their discounts.
        wild: the number of rewards that are capped now.
    """

    centre: Tensor
    size: Tensor
    offset: Tensor
    awaits_centre: Tensor
    has_values: Tensor
    spans: Tensor
    wild: Tensor

    def __init__(self, window: Window, is_on: bool = True) -> None:
        super().__init__()
        for name in "centre", "size", "offset", "has_values":
            self.register_buffer(name, torch.zeros(()), persistent=is_on)
        self.register_buffer("awaits_centre", torch.ones(()), persistent=is_on)
        self.register_buffer(
            "spans", torch.tensor(_spans(window.gamma, window.n_step)).float(), persistent=False
        )
        self.register_buffer("wild", torch.zeros(()), persistent=False)
        self._gamma = window.gamma

    def inherit(self) -> None:
        """Start again on another task."""
        self.awaits_centre.fill_(1)
        self.size.zero_()

    def observe(self, seen: SeenRewards, reward: Tensor, n_step: Tensor, weight: Tensor) -> None:
        """Take in what replay has `seen`, and a block from it. Each `reward` is a sum over `n_step` steps."""
        if seen.usual_range is None:
            return
        low, high = seen.usual_range
        if seen.ends_early:
            self._settle(0.0)
        elif self.awaits_centre and low < high and weight.any():
            of_steps = (reward / self.spans[n_step].clamp_min(1)).clamp(low, high)
            mean = float((weight * of_steps).sum() / weight.sum())
            # A new centre would put every value that has been learnt off, so a near one stays.
            is_near = self.has_values and abs(float(self.centre) - mean) <= high - low
            self._settle(float(self.centre) if is_near else mean)
        centre = float(self.centre)
        size = max(float(self.size), abs(low - centre), abs(high - centre))
        self.size.fill_(size)
        self.offset.fill_(centre * self._horizon(seen))
        self.has_values.fill_(1)
        self.wild.fill_(sum(0 < WILD * size < abs(value - centre) for value in seen.lowest + seen.highest))

    def centred(self, reward: Tensor, n_step: Tensor, wild: float = WILD) -> Tensor:
        """Each sum of `n_step` rewards, less their centre. One of them may be `wild` times the size."""
        span = self.spans[n_step.long()]
        reward = reward - self.centre * span
        limit = self.size * (span + (wild - 1))
        return torch.where(self.size > 0, reward.clamp(-limit, limit), reward)

    def _settle(self, centre: float) -> None:
        if centre != float(self.centre):
            self.centre.fill_(centre)
            self.size.zero_()
        self.awaits_centre.zero_()

    def _horizon(self, seen: SeenRewards) -> float:
        """The discounted steps that a value covers, on average."""
        if seen.first_end == math.inf and self._gamma < 1:
            return 1 / (1 - self._gamma)
        length = seen.longest
        if self._gamma == 1:
            return (length + 1) / 2
        mean_discount = self._gamma * (1 - self._gamma**length) / (1 - self._gamma) / length
        return (1 - mean_discount) / (1 - self._gamma)


def _spans(gamma: float, n_step: int) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(float(gamma) ** np.arange(n_step))])
