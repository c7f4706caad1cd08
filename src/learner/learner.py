"""The learning core: makes a bounded number of updates, and returns the new weights."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from learner.algorithm import Algorithm
from learner.batch import Batch, Features
from learner.feed import Block, Feed, FeedPlan
from learner.policy import Policy
from learner.process_state import GlobalGenerator, keep_freed_memory, tuned
from learner.settings import AlgoSettings
from replay_service.messages import Handle, Weights
from replay_service.spec import Spec, group
from replay_service.window import NEXT, NOW

_TENSORS = ("action", "reward", "discount", "n_step", "weight", "present", "state")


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
        self.device = torch.device(
            device if device != "auto" else "cuda" if torch.cuda.is_available() else "cpu"
        )
        self._threads = threads
        keep_freed_memory()
        self._generator = GlobalGenerator(seed)
        with self._generator.in_use():
            self.policy = algorithm.Policy(spec, settings).to(self.device)
            if self.device.type == "cuda":
                torch.cuda.manual_seed(seed)
            with self.device:
                self.algorithm = algorithm(
                    self.policy, settings, torch.Generator(self.device).manual_seed(seed + 1)
                )
        self._feed = Feed(shards, feed, np.random.default_rng(seed))
        self._block: Block | None = None
        self._batches: deque[Batch] = deque()
        self._priorities: list[Tensor] = []
        self._facts: list[tuple[int, float, float]] = []
        self._version = 0

    def train(self, updates: int) -> tuple[Progress, Weights]:
        start, waiting = time.perf_counter(), 0.0
        metrics: list[dict[str, Tensor]] = []
        seen: list[tuple[int, float, float]] = []
        with tuned(self._threads), self._generator.in_use():
            for _ in range(updates):
                if not self._batches:
                    waiting += self._fetch()
                seen.append(self._facts[-len(self._batches)])
                priorities, found = self.algorithm.update(self._batches.popleft())
                metrics.append(found)
                self._priorities.append(priorities.detach())
                self._version += 1
        means = self._means(metrics)
        steps, version, sample_size = np.sum(seen, axis=0) if seen else (0, 0, 0)
        if updates:
            means["sample_lag"] = self._version - (updates + 1) / 2 - float(version) / updates
            if self._block and self._block.prioritized:
                means["effective_sample_share"] = float(sample_size) / updates
        weights = self.policy.weights(self._version)
        if not all(np.isfinite(array).all() for array in weights.arrays.values()):
            raise FloatingPointError(
                f"the weights are not finite by update {self._version}; try a lower algo.lr"
            )
        return Progress(updates, int(steps), time.perf_counter() - start, waiting, means), weights

    def _fetch(self) -> float:
        """Swap the finished block for the next one, and return how long that took to arrive."""
        priorities = None
        if self._block and self._block.prioritized:
            priorities = torch.stack(self._priorities).cpu().numpy()
            if not np.isfinite(priorities).all():
                raise FloatingPointError(
                    f"the TD error is not finite by update {self._version}; try a lower algo.lr"
                )
        self._priorities = []
        start = time.perf_counter()
        self._block = self._feed.next(self._block, priorities)
        waited = time.perf_counter() - start
        self._batches.extend(to_batches(self._block, self.policy, self.device))
        self._facts = _facts(self._block)
        return waited

    def _means(self, metrics: list[dict[str, Tensor]]) -> dict[str, float]:
        names = dict.fromkeys(name for one in metrics for name in one)
        means = {
            name: float(torch.stack([one[name].detach() for one in metrics if name in one]).float().mean())
            for name in names
        }
        for name, mean in means.items():
            if not math.isfinite(mean):
                raise FloatingPointError(f"{name} is {mean} by update {self._version}; try a lower algo.lr")
        return means


def to_batches(block: Block, policy: Policy, device: torch.device) -> list[Batch]:
    """Move a block to the device in its stored dtypes, and encode its inputs there, all at once."""

    def moved(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device, non_blocking=True)

    tensors = {name: moved(block.columns[name]) for name in _TENSORS if name in block.columns}
    weight = tensors["weight"]  # Of each row in the normaliser's statistics; padding has none.
    if "present" in tensors:
        weight = weight[..., None] * tensors["present"]

    def encoded(prefix: str) -> list[Features]:
        raw = {
            name: moved(values).flatten(0, weight.ndim - 1)
            for name, values in group(block.columns, prefix).items()
        }
        if not raw:
            return [{}] * len(weight)
        if prefix == NOW:
            policy.preprocess.observe(raw, weight.flatten())
        return _unbind(
            {name: values.unflatten(0, weight.shape) for name, values in policy.preprocess(raw).items()}
        )

    parts = zip(encoded(NOW), encoded(NEXT), _unbind(tensors), strict=True)
    return [Batch(obs, next_obs, prioritized=block.prioritized, **rest) for obs, next_obs, rest in parts]


def _unbind(tensors: Features) -> list[Features]:
    return [
        dict(zip(tensors, one, strict=True))
        for one in zip(*(values.unbind() for values in tensors.values()), strict=True)
    ]


def _facts(block: Block) -> list[tuple[int, float, float]]:
    """For each batch: its real steps, their mean weights version, and its effective sample size."""
    count = len(block.columns["weight"])
    valid = block.columns["n_step"].reshape(count, -1) > 0
    steps = valid.sum(axis=1)
    versions = (block.columns["version"].reshape(count, -1) * valid).sum(axis=1, dtype=np.int64) / steps
    weight = block.columns["weight"].astype(np.float64)
    shares = weight.mean(axis=1) ** 2 / np.square(weight).mean(axis=1)
    return list(zip(steps.tolist(), versions.tolist(), shares.tolist(), strict=True))
