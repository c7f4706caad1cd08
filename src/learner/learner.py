"""The learning core: makes a bounded number of updates, and returns the new weights."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from learner.algorithm import Algorithm
from learner.batch import Batch
from learner.block import Block
from learner.execution import Execution, Outlook
from learner.feed import Feed
from learner.process_state import GlobalGenerator, tuned
from learner.settings import AlgoSettings, LearnerSettings
from learner.staging import slot_weights, to_batches
from learner.trainer import Learnt, Trainer
from learner.transfer import PinnedTransfer, Transfer
from replay_service.batch_stats import MEASURED, measure, measure_priorities
from replay_service.links import Links
from replay_service.memory import keep_freed_memory
from replay_service.messages import Handle, Weights
from replay_service.roster import Roster
from replay_service.stats import Stats, add_to


@dataclass
class Progress:
    """What one call of `train` did. The counters are by policy.

    Attributes:
        updates: each of them updates every policy that has a batch.
        steps: those trained on, padding and burn-in aside.
        dropped, queued: as in `Feed`.
        metrics: by policy, the algorithm's means over these updates.
        stats: what the batches add to replay's counters.
        may_compile: whether a later call may take as long as a start does, to compile the update.
    """

    updates: int = 0
    steps: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)
    queued: Counter[str] = field(default_factory=Counter)
    versions: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    stats: Stats = field(default_factory=dict)
    execution: Execution = field(default_factory=Execution)
    may_compile: bool = False


@dataclass
class _Work:
    """A block that is being trained on: for each update, the policies' batches and their steps."""

    block: Block
    updates: deque[tuple[dict[str, Batch], dict[str, int]]]
    priorities: list[Tensor] = field(default_factory=list)


class Learner:
    """Values leave the device once a call, and once a block for priorities; never once an update."""

    def __init__(
        self,
        *,
        algorithm: type[Algorithm],
        roster: Roster,
        settings: AlgoSettings,
        options: LearnerSettings,
        synchronized: bool,
        shards: Sequence[Handle],
        deadline: float,
        feed: Callable[[Links], Feed],
        threads: int,
        seed: int,
        learnt: Mapping[str, Learnt] | None = None,
        outlook: Outlook | None = None,
        gpu_reserved: bool = False,
    ) -> None:
        on_gpu = options.device == "cuda" or (options.device == "auto" and torch.cuda.is_available())
        if on_gpu:
            torch.cuda.manual_seed(seed)
        device, self._generator = torch.device("cuda" if on_gpu else "cpu"), GlobalGenerator(seed)
        self._transfer = (PinnedTransfer if on_gpu and options.pinned else Transfer)(device)
        self.tuned = partial(tuned, threads, options.tf32)
        graphed = on_gpu and options.cuda_graph and algorithm.capturable
        keep_freed_memory()
        with self._generator.in_use():
            self.trainers = {
                policy: Trainer(algorithm, spec, settings, device, seed + place, graphed)
                for place, (policy, spec) in enumerate(roster.specs.items(), 1)
            }
        for policy, one in (learnt or {}).items():
            self.trainers[policy].restore(one)
        self._agents, self._synchronized = roster.agents, synchronized
        self._links = Links(shards, deadline)
        self._feed = feed(self._links)
        self._fetches_early = bool(self._transfer.lag) and settings.on_policy() is None
        self._work: list[_Work] = []
        self._returning: deque[list[tuple[Block, Callable[[], np.ndarray]]]] = deque()  # Priorities.

    def train(self, updates: int, budget_used: float) -> tuple[Progress, dict[str, Weights]]:
        """Make fewer than `updates` only if replay has no more to give."""
        start, progress = time.perf_counter(), Progress()
        for trainer in self.trainers.values():
            trainer.schedule(budget_used)
        with self.tuned(), self._generator.in_use():
            while progress.updates < updates and (
                (self._work and self._work[0].updates) or self._fetch(progress)
            ):
                for work in self._work:
                    self._update(work, progress)
                progress.updates += 1
            if self._fetches_early and self._work and not self._work[0].updates:
                self._fetch(progress)  # Before reading the metrics and the weights waits for the device.
        progress.metrics = {policy: trainer.metrics() for policy, trainer in self.trainers.items()}
        weights = {policy: trainer.weights() for policy, trainer in self.trainers.items()}
        progress.versions, progress.queued = self._versions(), self._feed.queued.copy()
        progress.dropped, self._feed.dropped = self._feed.dropped, Counter()
        progress.seconds = time.perf_counter() - start
        return progress, weights

    def learnt(self) -> dict[str, Learnt]:
        return {policy: trainer.learnt() for policy, trainer in self.trainers.items()}

    def connect(self, index: int, shard: Handle) -> None:
        self._links.connect(index, shard)

    def _versions(self) -> dict[str, int]:
        return {policy: trainer.version for policy, trainer in self.trainers.items()}

    def _update(self, work: _Work, progress: Progress) -> None:
        batches, steps = work.updates.popleft()
        progress.steps.update(steps)
        of_items = None
        for policy, batch in batches.items():
            priorities = self.trainers[policy].update(batch)
            if priorities is not None and batch.joint is not None:  # An item's is the largest of its agents'.
                so_far = priorities.new_zeros(work.block.weight.shape[1]) if of_items is None else of_items
                priorities = so_far.scatter_reduce(0, batch.joint.item, priorities, "amax")
            of_items = priorities
        if of_items is not None:
            work.priorities.append(of_items)

    def _fetch(self, progress: Progress) -> bool:
        """Swap the finished blocks for the next ones, if there are any."""
        feedback, finished = {}, [work for work in self._work if work.priorities]
        self._returning.append(
            [(one.block, self._transfer.to_host(torch.stack(one.priorities))) for one in finished]
        )
        for block, read in self._returning.popleft() if len(self._returning) > self._transfer.lag else ():
            priorities = read()
            for policy in block.columns:
                self.trainers[policy].refuse_non_finite({"the TD error": priorities})
                add_to(progress.stats, measure_priorities(policy, priorities))
            feedback[block.table] = block.feedback(priorities)
        start, self._work = time.perf_counter(), []
        blocks = self._feed.next(self._versions(), feedback)
        progress.waiting_seconds += time.perf_counter() - start
        if blocks:
            add_to(progress.stats, self._measure(blocks))
        policies = {policy: trainer.policy for policy, trainer in self.trainers.items()}
        for block in blocks:
            batches = to_batches(block, policies, self._transfer, self._synchronized)
            valid = {
                policy: one["n_step"].reshape(len(batches), -1) > 0 for policy, one in block.columns.items()
            }
            counts = zip(*(one.sum(axis=1).tolist() for one in valid.values()), strict=True)
            steps = [dict(zip(valid, count, strict=True)) for count in counts]
            self._work.append(_Work(block, deque(zip(batches, steps, strict=True))))
        return bool(blocks)

    def _measure(self, blocks: list[Block]) -> Stats:
        drawn = {}
        for block in blocks:
            for policy, columns in block.columns.items():
                acted = columns["version"].reshape(len(block.weight), -1)
                training = self.trainers[policy].version + np.arange(len(acted))[:, None]
                drawn[policy] = {name: columns[name] for name in MEASURED} | {"lag": training - acted}
                if block.prioritized:
                    drawn[policy]["weight"] = slot_weights(block, policy)
        return measure(drawn, self._agents)
