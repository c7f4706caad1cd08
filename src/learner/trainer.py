"""One policy, with the algorithm that trains it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from learner.algorithm import Algorithm
from learner.batch import Batch
from learner.graph import GraphedUpdate
from learner.optimizer import Adam
from learner.settings import AlgoSettings
from learner.state import State
from replay_service.messages import Weights
from replay_service.settings import ConfigError
from replay_service.spec import Columns, Spec


class Learnt(NamedTuple):
    """All that lets a policy's training go on: its weights, and its algorithm's `State`."""

    weights: Weights
    state: Columns


class Trainer:
    def __init__(
        self,
        algorithm: type[Algorithm],
        spec: Spec,
        settings: AlgoSettings,
        device: torch.device,
        seed: int,
        graphed: bool,
    ) -> None:
        self.policy, self.version = algorithm.Policy(spec, settings).to(device), 0
        rng = torch.Generator(device).manual_seed(seed)
        with device:
            self.algorithm = algorithm(self.policy, settings, rng)
        self._update = GraphedUpdate(self.algorithm) if graphed else self.algorithm.update
        self._state = State(self.algorithm)
        self._scheduled = []
        if settings.lr_schedule == "linear":
            self._scheduled = [part for part in self._state.parts().values() if isinstance(part, Adam)]
            if not self._scheduled:
                raise ConfigError(f"algo.lr_schedule has no effect: {settings.name} holds no apex.Adam")
        self._metrics: defaultdict[str, list[Tensor]] = defaultdict(list)

    def schedule(self, progress: float) -> None:
        for optimizer in self._scheduled:
            optimizer.schedule(max(1 - progress, 0))

    def update(self, batch: Batch) -> Tensor | None:
        """Return the batch's priorities, if it is prioritized."""
        priorities, metrics = self._update(batch)
        self.algorithm.after_update()
        self.version += 1
        for name, value in metrics.items():
            self._metrics[name].append(value.detach())
        if not batch.prioritized:
            return None
        if priorities is None or priorities.shape != batch.weight.shape:
            raise ValueError("under prioritized replay, update returns one priority a sample")
        return priorities.detach()

    def metrics(self) -> dict[str, float]:
        """The means over the updates since the last call."""
        means = {name: float(torch.stack(values).float().mean()) for name, values in self._metrics.items()}
        self._metrics.clear()
        self.refuse_non_finite(means)
        return means | ({"lr": self._scheduled[0].lr} if self._scheduled else {})

    def weights(self) -> Weights:
        weights = self.policy.weights(self.version)
        self.refuse_non_finite(weights.arrays)
        return weights

    def learnt(self) -> Learnt:
        state = self._state.capture()
        self.refuse_non_finite({name: np.where(np.isinf(one), 0, one) for name, one in state.items()})
        return Learnt(self.weights(), state)

    def restore(self, learnt: Learnt) -> None:
        self.policy.load(learnt.weights)
        self._state.restore(learnt.state)
        self.version = learnt.weights.version

    def refuse_non_finite(self, values: Mapping[str, float | np.ndarray]) -> None:
        for name, value in values.items():
            if not np.isfinite(value).all():
                raise FloatingPointError(
                    f"{name} is not finite by update {self.version}; try a lower algo.lr"
                )
