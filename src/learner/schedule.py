"""`algo.lr_schedule=linear`, for `apex.Adam` and torch's optimisers alike."""

from collections.abc import Iterable
from typing import Any

import torch

from apex_plumbing.sections import ConfigError
from learner.optimizer import Adam, set_lr


class LinearSchedule:
    """Takes the optimisers among an algorithm's `parts`. `lr` is the first one's step size now."""

    def __init__(self, parts: Iterable[Any], algorithm: str) -> None:
        self._optimizers = [part for part in parts if isinstance(part, Adam | torch.optim.Optimizer)]
        self._first_lrs = [float(group["lr"]) for group in self._groups()]
        if not self._first_lrs:
            raise ConfigError(f"algo.lr_schedule has no effect: {algorithm} holds no optimiser")
        self.lr = self._first_lrs[0]

    def advance(self, progress: float) -> None:
        share = max(1 - progress, 0)
        self.lr = share * self._first_lrs[0]
        for group, first in zip(self._groups(), self._first_lrs, strict=True):
            set_lr(group, share * first)

    def _groups(self) -> list[dict[str, Any]]:
        """Loading an optimiser's state replaces them."""
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]
