"""`algo.lr_schedule=linear`, for `apex.Adam` and torch's optimisers alike."""

from collections.abc import Iterable
from typing import Any

import torch

from learner.optimizer import Adam
from replay_service.settings import ConfigError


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
            if not torch.is_tensor(group["lr"]) and (group.get("fused") or group.get("capturable")):
                # These take a tensor, which a compiled update reads anew each time.
                group["lr"] = torch.zeros((), device=group["params"][0].device)
            if torch.is_tensor(group["lr"]):
                group["lr"].fill_(share * first)
            else:
                group["lr"] = share * first

    def _groups(self) -> list[dict[str, Any]]:
        """Loading an optimiser's state replaces them."""
        return [group for optimizer in self._optimizers for group in optimizer.param_groups]
