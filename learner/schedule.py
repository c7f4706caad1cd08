"""Moves the step sizes of `apex.Adam` and of torch's optimisers along the schedule of `algo.lr`."""

from collections.abc import Mapping
from typing import Any

import torch

from apex_plumbing.schedule import Schedule
from apex_plumbing.sections import ConfigError
from learner.optimizer import Adam, set_lr

_UNRELATED = 100  # A step size so many times `algo.lr` was not made from it.


class StepSizes:
    """Takes the optimisers among an algorithm's `parts`. Each keeps its first proportion to the schedule.

    Attributes:
        lr: the first one's step size now.
    """

    def __init__(self, schedule: Schedule, parts: Mapping[str, Any], algorithm: str) -> None:
        self._schedule = schedule
        self._optimizers = {
            name: part for name, part in parts.items() if isinstance(part, Adam | torch.optim.Optimizer)
        }
        if not self._optimizers:
            raise ConfigError(f"a schedule for algo.lr has no effect: {algorithm} holds no optimiser")
        first = float(schedule)
        self._proportions = [float(group["lr"]) / first for _, group in self._groups()]
        rise = max(schedule.points.values()) / first
        for (name, group), proportion in zip(self._groups(), self._proportions, strict=True):
            if rise > 1 and proportion > _UNRELATED:
                raise ConfigError(
                    f"the schedule of algo.lr would raise the step size of {algorithm}'s `{name}` from "
                    f"{float(group['lr']):g} to {float(group['lr']) * rise:g}: make it from settings.lr"
                )
        self.lr = self._proportions[0] * first

    def advance(self, env_steps: int) -> None:
        value = self._schedule.at(env_steps)
        self.lr = self._proportions[0] * value
        for (_, group), proportion in zip(self._groups(), self._proportions, strict=True):
            set_lr(group, proportion * value)

    def _groups(self) -> list[tuple[str, dict[str, Any]]]:
        """Loading an optimiser's state replaces them."""
        return [(name, group) for name, part in self._optimizers.items() for group in part.param_groups]
