"""Holds costs within their limits, by Lagrange multipliers. See docs/limits.md.

Replay keeps rewards and costs apart. Each sample gets its penalty when it is drawn, at the multipliers of
that moment, so any algorithm can learn under limits.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from learner.networks.reward_scale import RewardScale
from replay_service.data.costs import COST, Overrun
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.window import Window

# A PI rule (Stooke et al., 2020), on the logarithm, so that it needs no idea of a multiplier's size.
_PROPORTIONAL = 0.3
_INTEGRAL = 0.4
_MOST_EXCESS = 2.0  # An untrained agent may be over a limit a hundredfold, and would wind the rule up.
_FLOOR = 0.02  # It is taken off each multiplier, which so reaches zero.
_CEILING = 1000.0
_FIRST = 0.25  # A multiplier rises twice as fast as it can fall, so it starts low.


class CostPenalty(nn.Module):
    """The learner's multipliers, one for each of the costs' `keys`.

    Attributes:
        multipliers: the units of reward that one unit of each cost is worth. Each has a unit of its own, so
            their scales do not matter.
    """

    integral: Tensor
    multipliers: Tensor

    def __init__(self, keys: Sequence[str], window: Window) -> None:
        super().__init__()
        self.keys = keys
        self.reward_scale = RewardScale(window)
        self.cost_scales = nn.ModuleList(RewardScale(window) for _ in keys)
        self.register_buffer("integral", torch.full((len(keys),), math.log(_FIRST)))
        self.register_buffer("multipliers", torch.full((len(keys),), _FIRST - _FLOOR))

    def follow(self, overrun: Overrun) -> None:
        """Raise the multiplier of each cost that is over its limit, and lower the others."""
        excess = self.integral.new_tensor(overrun.excess).clamp(-_MOST_EXCESS, _MOST_EXCESS)
        self.integral.add_(_INTEGRAL * overrun.elapsed * excess).clamp_(math.log(_FLOOR), math.log(_CEILING))
        self.multipliers.copy_(((self.integral + _PROPORTIONAL * excess).exp() - _FLOOR).clamp_min(0))

    def observe(
        self,
        reward: Tensor,
        costs: Sequence[Tensor],
        n_step: Tensor,
        weight: Tensor,
        news: Mapping[str, SeenRewards],
    ) -> None:
        """As `RewardScale.observe`, with `news` by column. A cost is measured as a negative reward."""
        self.reward_scale.observe(reward, n_step, weight, news.get("reward"))
        for key, scale, cost in zip(self.keys, self._cost_scales(), costs, strict=True):
            scale.observe(-cost, n_step, weight, news.get(COST + key))

    def penalised(self, reward: Tensor, costs: Sequence[Tensor], n_step: Tensor) -> Tensor:
        """A weighted mean of the reward and of minus each cost, so it has the reward's own size."""
        level = self.reward_scale.level
        pairs = zip(self._cost_scales(), costs, strict=True)
        losses = torch.stack([scale.level.centred(-cost, n_step) for scale, cost in pairs], dim=-1)
        mixed = (level.centred(reward, n_step) + losses @ self._prices()) / (1 + self.multipliers.sum())
        return level.centre * level.spans[n_step.long()] + mixed

    def metrics(self) -> dict[str, float]:
        prices = self._prices().tolist()
        return {f"multiplier_{key}": price for key, price in zip(self.keys, prices, strict=True)}

    def _prices(self) -> Tensor:
        """The multipliers in the environment's units: the reward that is taken off for a cost of 1."""
        units = torch.stack([scale.unit for scale in self._cost_scales()])
        return self.multipliers * self.reward_scale.unit / units

    def _cost_scales(self) -> list[RewardScale]:
        return [scale for scale in self.cost_scales if isinstance(scale, RewardScale)]
