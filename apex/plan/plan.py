"""Decides, from a config, its task and the machines, what each process of a run is made from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from actors.evaluator import EvaluatorSpec
from actors.worker import WorkerSpec
from apex.config.schema import Config
from apex.datasets.recordings import Recordings
from apex.flows.flow import CallSizes, Pacer, Tables
from apex.plan import learner_sizes
from apex.plan.deadlines import Deadlines
from apex.plan.devices import Hardware, all_hardware, check_device
from apex.plan.learner_count import learners
from apex.plan.machine import Capacity
from apex.plan.outside import outside_spec
from apex.plan.sizes import Sizes, row_bytes
from apex.plan.task import Task
from learner.compiling.compilers import compile_acting
from learner.learner import LearnerSpec
from learner.policy import Policy, acting_policies
from learner.registry import find_algorithm
from replay_service.data.roster import DEFAULT_POLICY, Roster
from replay_service.storage.shard import ShardSpec, TableSpec


class CoreSpecs(NamedTuple):
    """What each core is made from. An offline run has no worker, and `eval.episodes=0` no evaluator."""

    worker: WorkerSpec | None
    shards: tuple[ShardSpec, ...]
    learner: LearnerSpec
    evaluator: EvaluatorSpec | None


class Counts(NamedTuple):
    """How many processes a run has.

    Attributes:
        first_workers: those that start at once. Under `auto`, the others follow if the learner waits.
        most_workers: as many as `apex scale` may ask for.
    """

    learners: int
    workers: int
    first_workers: int
    most_workers: int


class Placement(NamedTuple):
    """Where a run runs, and the bytes of memory that it should take. `cluster` is None on one machine."""

    is_local: bool
    cluster: Capacity | None
    hardware: Hardware
    memory: int


@dataclass(frozen=True)
class Plan:
    """A run, fitted to its machines.

    Attributes:
        config: as it is stored, so a size that follows the machines is still `auto` there. The other
            attributes have the numbers.
        calls: the most work in one call of a worker, and of the learner.
        env_wait: the seconds in which the check's one step of the environment used no CPU.
        recordings: a dataset, cut into the shards' parts.
    """

    config: Config
    roster: Roster
    cores: CoreSpecs
    counts: Counts
    placement: Placement
    deadlines: Deadlines
    calls: CallSizes
    env_wait: float
    recordings: Recordings | None

    @property
    def live_tables(self) -> Tables:
        """The layouts of each table of the workers' steps."""
        return self.cores.worker.tables if self.cores.worker else ()

    @property
    def capacities(self) -> tuple[tuple[int, ...], ...]:
        """For each shard, the steps that each of those tables holds."""
        live = len(self.live_tables)
        return tuple(tuple(table.capacity for table in shard.tables[:live]) for shard in self.cores.shards)

    def pacer(self, collected: int) -> Pacer:
        config = self.config
        return config.flow.pacer(config.stop.env_steps, collected, self.roster, self.live_tables, self.calls)


def make_plan(
    config: Config,
    task: Task,
    local: bool,
    cluster: Capacity | None = None,
    check: Callable[[], None] = lambda: None,
) -> Plan:
    """A dataset can take minutes to read. Meanwhile `check` is called, and stops that by raising."""
    roster = task.roster
    algorithm = find_algorithm(config.algo.name)
    check_device(config, algorithm, cluster)
    sizes = Sizes(config, roster, task.policies, local, cluster, task.hindsight_share, task.dataset)
    deadlines = Deadlines(config, task.pace)
    recordings = None
    if task.dataset:
        layout = sizes.tables[0][DEFAULT_POLICY]
        recordings = Recordings(task.dataset, layout, len(sizes.capacities()), deadlines.reading, check)
    policies = partial(acting_policies, algorithm.Policy, roster, config.algo)
    learner = LearnerSpec(
        algorithm=algorithm,
        algo=config.algo,
        settings=config.learner,
        roster=roster,
        feed=config.flow.feed(sizes.tables, learner_sizes.block_batches(config, sizes.tables)),
        synchronized=config.replay.sampling == "synchronized",
        cooperative=config.agents.cooperative,
        threads=learner_sizes.threads(config, task.policies, sizes.workers, local, cluster),
        budget=learner_sizes.budget(config, roster),
        deadline=deadlines.link,
        seed=config.seed,
    )
    evaluator = None
    if task.eval_envs and config.eval.episodes:
        evaluator = EvaluatorSpec(task.eval_envs, roster, policies, config.eval)
    worker = _worker(config, task, sizes, policies, deadlines, local, cluster)
    first_workers = sizes.first_workers(task.pace.step)
    return Plan(
        config=config,
        roster=roster,
        cores=CoreSpecs(worker, _shards(config, sizes, recordings), learner, evaluator),
        counts=Counts(learners(config, local), sizes.workers, first_workers, sizes.most_workers),
        placement=Placement(local, cluster, all_hardware(cluster), sizes.memory()),
        deadlines=deadlines,
        calls=CallSizes(sizes.largest_request(), learner_sizes.call_updates(config, sizes.tables)),
        env_wait=task.pace.wait,
        recordings=recordings,
    )


def _worker(
    config: Config,
    task: Task,
    sizes: Sizes,
    policies: Callable[[], dict[str, Policy]],
    deadlines: Deadlines,
    local: bool,
    cluster: Capacity | None,
) -> WorkerSpec | None:
    if config.is_offline:
        return None
    outside = None
    if config.outside.address is not None:
        outside = outside_spec(config, row_bytes(sizes.tables[0][DEFAULT_POLICY]), deadlines, local, cluster)
    # A seed repeats a local run, and a late step would be older than a queue's lag allows.
    is_in_lockstep = local or not config.flow.keeps_steps
    return WorkerSpec(
        envs=task.envs,
        env_count=config.actors.envs,
        roster=task.roster,
        resets_at_once=config.flow.resets_at_once,
        may_lag=None if is_in_lockstep else deadlines.call("worker"),
        policies=policies,
        tables=sizes.tables,
        chunk_steps=sizes.chunk_steps(),
        round_steps=sizes.largest_request(),
        prioritized=config.replay.prioritized,
        hindsight=sizes.hindsight,
        deadline=deadlines.link,
        seed=config.seed,
        outside=outside,
        compile_acting=compile_acting,
    )


def _shards(config: Config, sizes: Sizes, recordings: Recordings | None) -> tuple[ShardSpec, ...]:
    """A dataset's table comes last. It has room for just the shard's part, and gets nothing else."""
    shards = []
    for index, capacities in enumerate(sizes.capacities()):
        tables = [
            TableSpec(sizes.tables[table], capacity, sizes.image_share)
            for table, capacity in enumerate(capacities)
        ]
        if recordings:
            tables.append(TableSpec(sizes.tables[0], max(recordings.steps(index), 1)))
        shards.append(ShardSpec(tuple(tables), config.flow.selectors(), config.seed))
    return tuple(shards)
