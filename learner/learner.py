"""The learning core: makes a bounded number of updates, and returns the new weights."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from apex_plumbing.allocator import keep_freed_memory
from apex_plumbing.links import Handle, Links
from apex_plumbing.sections import ConfigError
from apex_plumbing.seeds import derive_seed
from learner.algorithm import Algorithm
from learner.devices.hardware import choose_hardware
from learner.devices.process_state import GlobalGenerator, tuned
from learner.execution import Execution, RunBudget
from learner.feeds.block import Block, Source
from learner.feeds.feed import FeedSpec
from learner.settings import AlgoSettings, LearnerSettings
from learner.sharing.group import ConnectedGroup, Group, Membership
from learner.staging import Staged
from learner.trainer import Trainer, TrainingState
from replay_service.data.costs import Overrun
from replay_service.data.roster import Roster
from replay_service.messages import Feedback, Weights
from replay_service.stats.batch_stats import MEASURED, measure, measure_priorities
from replay_service.stats.series import Stats, add_to

_GAPS = "updates in which some agent has no step run eagerly, since synchronized batches then vary in size"
_UNSPLIT = "each learner takes the whole of a synchronized batch in which some agent has no step"


@dataclass(frozen=True)
class LearnerSpec:
    """What a learner is made from.

    Attributes:
        algo, settings: the config's `algo` and `learner` sections.
        synchronized: whether an item holds all the agents of one step.
        cooperative: whether they share one aim.
        deadline: the seconds that a shard may take to answer.
        seed: the run's.
    """

    algorithm: type[Algorithm]
    algo: AlgoSettings
    settings: LearnerSettings
    roster: Roster
    feed: FeedSpec
    synchronized: bool = False
    cooperative: bool = False
    threads: int = 1
    budget: RunBudget = field(default_factory=RunBudget)
    deadline: float = 60.0
    seed: int = 0


@dataclass
class Progress:
    """What one call of `train` did. The counters are by policy.

    Attributes:
        updates: each of them updates every policy that has a batch.
        steps: those trained on, padding and burn-in aside.
        dropped: the steps that were too old to train on, or were of greedy episodes.
        queued: those that wait for a full batch.
        metrics: by policy, the algorithm's means over these updates.
        stats: what the batches add to replay's counters.
        may_compile: whether a later call may take as long as a start does, to compile the update.
        out_of_reach: the shards that have long given no answer.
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
    out_of_reach: tuple[int, ...] = ()


@dataclass
class _Work:
    """A block that is being trained on, and the priorities of its items so far."""

    staged: Staged
    for_members: Staged | None
    priorities: list[Tensor] = field(default_factory=list)


class Learner:
    """Values leave the device once a call, and once a block for priorities; never once an update.

    With a `membership` it is one of several, which all get the same calls of `train`. Their leader
    speaks for them: it alone has the run's state at the start, talks to the shards, and returns weights.
    `serial` numbers all the learners that the run has started, so that no two share a seed.
    """

    def __init__(
        self,
        spec: LearnerSpec,
        serial: int,
        shards: Sequence[Handle],
        training_state: Mapping[str, TrainingState] | None = None,
        gpu_reserved: bool = False,
        membership: Membership | None = None,
    ) -> None:
        seed = derive_seed(spec.seed, "learner", serial)
        options = spec.settings
        self._budget = spec.budget
        self._hardware = hardware = choose_hardware(options, self._budget.cores, gpu_reserved)
        self._group = ConnectedGroup(membership, hardware.device) if membership else Group()
        self._seed_globally(seed)
        self._transfer = hardware.transfer
        self.tuned = partial(tuned, spec.threads, options.precision == "tf32")
        keep_freed_memory()
        with self._generator.in_use():
            self.trainers = {
                policy: Trainer(
                    spec.algorithm,
                    spaces,
                    spec.algo,
                    options,
                    hardware.device,
                    None if membership else hardware.compiler,
                    seed + place,
                    self._group,
                )
                for place, (policy, spaces) in enumerate(spec.roster.specs.items(), 1)
            }
        for policy, state in (training_state or {}).items():
            self.trainers[policy].restore(state)
        if membership:
            self._start_alike()
            self._seed_globally(seed + membership.rank)  # So that dropout differs between the shares.
        self._agents = spec.roster.agents
        self._synchronized = spec.synchronized
        algorithms = {policy: trainer.algorithm for policy, trainer in self.trainers.items()}
        self._team = algorithms if spec.cooperative and spec.algo.has_mixer else {}
        self._links = Links(shards, spec.deadline)
        self._feed = spec.feed.make(self._links, seed, self._transfer.allocate)
        self._had_gaps = False
        self._work: list[_Work] = []
        self._made = self._batches = 0  # Of the updates that those blocks hold.
        self._returning: deque[list[tuple[Block, Callable[[], np.ndarray]]]] = deque()  # Priorities.

    def train(
        self, updates: int, env_steps: int, overrun: Overrun | None = None, with_members: bool = False
    ) -> tuple[Progress, dict[str, Weights]]:
        """Make fewer than `updates` only if replay has no more to give. The run has taken `env_steps`.

        `with_members` trains those of deep exploration too, and gives them with the weights.
        """
        start = time.perf_counter()
        progress = Progress()
        budget_used = env_steps / self._budget.env_steps
        left = replace(self._budget, updates=self._budget.updates * max(1 - budget_used, 1e-9))
        self._feed.schedule(env_steps)
        self._feed.with_one_step = with_members
        for trainer in self.trainers.values():
            trainer.schedule(env_steps)
            if overrun:
                trainer.follow(overrun)
            trainer.updater.budget = left
            trainer.members.switch(with_members and self._group.leads, left)
        with self.tuned(), self._generator.in_use():
            while progress.updates < updates and (self._made < self._batches or self._fetch(progress)):
                count = min(updates - progress.updates, self._batches - self._made)
                for work in self._work:
                    self._update(work, self._made, self._made + count, progress)
                self._made += count
                progress.updates += count
            if self._fetches_early and self._work and self._made == self._batches:
                self._fetch(progress)  # Before reading the metrics and the weights waits for the device.
        progress.execution = self._execution()
        progress.may_compile = any(
            trainer.updater.may_compile or trainer.members.may_compile for trainer in self.trainers.values()
        )
        progress.metrics = {policy: trainer.metrics() for policy, trainer in self.trainers.items()}
        for trainer in self.trainers.values():
            trainer.refuse_drift()
        weights = {
            policy: trainer.for_workers() for policy, trainer in self.trainers.items() if self._group.leads
        }
        progress.out_of_reach = self._links.out_of_reach
        progress.versions = self._versions()
        progress.queued = self._feed.queued.copy()
        progress.dropped = self._feed.take_dropped()
        progress.seconds = time.perf_counter() - start
        return progress, weights

    def training_state(self) -> dict[str, TrainingState]:
        return {policy: trainer.training_state() for policy, trainer in self.trainers.items()}

    def connect(self, index: int, shard: Handle) -> None:
        self._links.connect(index, shard)

    @property
    def _fetches_early(self) -> bool:
        """Several learners must fetch at the same moment, though their transfers may differ."""
        return bool(self._transfer.lag) and not self._feed.is_fresh and self._group.size == 1

    def _seed_globally(self, seed: int) -> None:
        if self._hardware.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        self._generator = GlobalGenerator(seed)

    def _start_alike(self) -> None:
        for policy, state in self._group.from_leader(self.training_state).items():
            if not self._group.leads:
                self.trainers[policy].restore(state)

    def _versions(self) -> dict[str, int]:
        return {policy: trainer.version for policy, trainer in self.trainers.items()}

    def _execution(self) -> Execution:
        updaters = [trainer.updater for trainer in self.trainers.values()]
        fallbacks = [*self._hardware.fallbacks, *self._transfer.fallbacks]
        fallbacks += [line for updater in updaters for line in updater.fallbacks]
        fallbacks += [line for trainer in self.trainers.values() for line in trainer.members.fallbacks]
        if self._had_gaps and any(updater.is_compiled or updater.may_compile for updater in updaters):
            fallbacks.append(_GAPS)
        if self._had_gaps and self._group.size > 1:
            fallbacks.append(_UNSPLIT)
        return Execution(
            device=self._hardware.name,
            compiled=all(updater.is_compiled for updater in updaters),
            precision=min(updater.precision for updater in updaters),  # bfloat16, if any policy's is.
            fallbacks=tuple(dict.fromkeys(fallbacks)),
        )

    def _update(self, work: _Work, start: int, stop: int, progress: Progress) -> None:
        staged = work.staged
        of_policies = []
        for policy, columns in staged.block.columns.items():
            progress.steps[policy] += int(np.count_nonzero(columns["n_step"][start:stop]))
            self._had_gaps |= staged.has_gaps(policy)
            priorities = self.trainers[policy].train(policy, staged, start, stop)
            if work.for_members:
                self.trainers[policy].train_members(policy, work.for_members, start, stop)
            if priorities is not None:
                of_policies.append(priorities.unflatten(1, (staged.block.weight.shape[1], -1)))
        if of_policies:  # An item's priority is the largest of its agents'.
            work.priorities.append(torch.cat(of_policies, dim=2).amax(dim=2))
        if self._feed.is_fresh:  # Only now, or the batch would be judged by other inputs than were acted on.
            staged.observe_inputs()

    def _fetch(self, progress: Progress) -> bool:
        """Swap the finished blocks for the next ones, if there are any."""
        feedback: dict[Source, Feedback] = {}
        finished = [work for work in self._work if work.priorities]
        self._returning.append(
            [(work.staged.block, self._transfer.to_host(torch.cat(work.priorities))) for work in finished]
        )
        for block, read in self._returning.popleft() if len(self._returning) > self._transfer.lag else ():
            priorities = read()
            for policy in block.columns:
                self.trainers[policy].refuse_non_finite({"the TD error": priorities})
                add_to(progress.stats, measure_priorities(policy, priorities))
            feedback |= block.feedback(priorities)
        start = time.perf_counter()
        self._work = []
        blocks = self._group.from_leader(partial(self._feed.next, self._versions(), feedback))
        progress.waiting_seconds += time.perf_counter() - start
        self._work = [_Work(self._staged(block), self._staged_for_members(block)) for block in blocks]
        self._made = 0
        self._batches = len(blocks[0].weight) if blocks else 0
        if blocks:
            add_to(progress.stats, self._measure())
        return bool(blocks)

    def _staged(self, block: Block) -> Staged:
        policies = {policy: trainer.policy for policy, trainer in self.trainers.items()}
        if self._team:
            _refuse_newcomers(block)
        staged = Staged(block, policies, self._transfer, self._synchronized, self._team)
        for policy in block.columns:
            self.trainers[policy].prepare_rewards(policy, staged)
        if not self._feed.is_fresh:
            staged.observe_inputs()
        staged.encode_if_small()
        return staged

    def _staged_for_members(self, block: Block) -> Staged | None:
        """It leaves the statistics of the inputs and of the rewards as the block itself has set them."""
        if block.one_step is None or not self._group.leads:
            return None
        policies = {policy: trainer.policy for policy, trainer in self.trainers.items()}
        staged = Staged(block.one_step, policies, self._transfer, synchronized=False)
        for policy in block.columns:
            self.trainers[policy].take_costs_off(policy, staged)
        staged.encode_if_small()
        return staged

    def _measure(self) -> Stats:
        drawn = {}
        for work in self._work:
            block = work.staged.block
            for policy, columns in block.columns.items():
                acted = columns["version"].reshape(len(block.weight), -1)
                training = self.trainers[policy].version + np.arange(len(acted))[:, None]
                drawn[policy] = {name: columns[name] for name in MEASURED} | {"lag": training - acted}
                if block.prioritized:
                    drawn[policy]["weight"] = work.staged.weights[policy]
        return measure(drawn, self._agents)


def _refuse_newcomers(block: Block) -> None:
    """An item holds no step of an agent that has yet to join, so the team's target would lack its value."""
    if any((columns["step"] != columns["tick"]).any() for columns in block.columns.values()):
        raise ConfigError(
            "agents.cooperative: an agent joined in the middle of an episode, and the mixer cannot value it. "
            "Keep it in the game from the start, with a mask that lets it only wait; or use algo.name=ppo"
        )
