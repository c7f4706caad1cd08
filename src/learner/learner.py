"""The learning core: makes a bounded number of updates, and returns the new weights."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from learner.algorithm import Algorithm
from learner.batch import Batch
from learner.feed import Block, Feed, FeedPlan
from learner.process_state import GlobalGenerator, keep_freed_memory, tuned
from learner.settings import AlgoSettings
from learner.staging import Facts, facts, to_batches
from replay_service.messages import Handle, Weights
from replay_service.spec import Spec


@dataclass(frozen=True)
class Progress:
    """What one call of `train` did. `metrics` are means over its updates."""

    updates: int
    steps: int
    seconds: float
    waiting_seconds: float
    metrics: dict[str, float]


class Learner:
    """Values leave the device once a call, and once a block for priorities; never once an update."""

    def __init__(
        self,
        algorithm: type[Algorithm],
        spec: Spec,
        settings: AlgoSettings,
        shards: Sequence[Handle],
        feed: FeedPlan,
        device: str,
        threads: int,
        seed: int,
    ) -> None:
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        if device == "cuda":
            torch.cuda.manual_seed(seed)
        self.device, self._threads = torch.device(device), threads
        keep_freed_memory()
        self._generator, rng = GlobalGenerator(seed), torch.Generator(device).manual_seed(seed + 1)
        with self._generator.in_use():
            self.policy = algorithm.Policy(spec, settings).to(device)
            with self.device:
                self.algorithm = algorithm(self.policy, settings, rng)
        self._feed = Feed(shards, feed, np.random.default_rng(seed))
        self._block: Block | None = None
        self._batches: deque[tuple[Batch, Facts]] = deque()
        self._priorities: list[Tensor] = []
        self._version = 0

    def train(self, updates: int) -> tuple[Progress, Weights]:
        start, steps, waiting = time.perf_counter(), 0, 0.0
        on_device: defaultdict[str, list[Tensor]] = defaultdict(list)
        on_host: defaultdict[str, list[float]] = defaultdict(list)
        with tuned(self._threads), self._generator.in_use():
            for _ in range(updates):
                if not self._batches:
                    waiting += self._fetch()
                batch, known = self._batches.popleft()
                priorities, metrics = self.algorithm.update(batch)
                for name, value in metrics.items():
                    on_device[name].append(value.detach())
                if batch.prioritized:
                    if priorities is None or priorities.shape != batch.weight.shape:
                        raise ValueError("under prioritized replay, update returns one priority a sample")
                    self._priorities.append(priorities.detach())
                    on_host["effective_sample_share"].append(known.effective_share)
                on_host["sample_lag"].append(self._version - known.version)
                steps += known.steps
                self._version += 1
        means = {name: float(torch.stack(values).float().mean()) for name, values in on_device.items()}
        means |= {name: fmean(values) for name, values in on_host.items()}
        weights = self.policy.weights(self._version)
        self._refuse_non_finite({**means, **weights.arrays})
        return Progress(updates, steps, time.perf_counter() - start, waiting, means), weights

    def _fetch(self) -> float:
        """Swap the finished block for the next one, and return how long that took to arrive."""
        priorities = None
        if self._priorities:
            priorities, self._priorities = torch.stack(self._priorities).cpu().numpy(), []
            self._refuse_non_finite({"the TD error": priorities})
        start = time.perf_counter()
        block = self._block = self._feed.next(self._block, priorities)
        waited = time.perf_counter() - start
        self._batches += zip(to_batches(block, self.policy, self.device), facts(block), strict=True)
        return waited

    def _refuse_non_finite(self, values: Mapping[str, float | np.ndarray]) -> None:
        for name, value in values.items():
            if not np.isfinite(value).all():
                raise FloatingPointError(
                    f"{name} is not finite by update {self._version}; try a lower algo.lr"
                )
