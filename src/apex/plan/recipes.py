"""How a plan's cores are made. A recipe is pickled to the process that follows it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from actors.evaluator import Evaluator
from actors.worker import Worker
from apex.plan.plan import Plan
from apex_plumbing.links import Handle
from learner.compiling.acting import traced_policies
from learner.learner import Learner
from learner.sharing.group import Membership
from learner.trainer import TrainingState
from replay_service.storage.shard import Shard

# `serial` counts all the processes of a role that the run has started, so no two share a seed.


def shard(plan: Plan, index: int, serial: int) -> Callable[[], Shard]:
    """A dataset's table comes last. It has room for just the shard's part, and gets nothing else."""
    capacities = plan.capacities[index]
    tables = plan.tables if capacities else ()
    shares = [plan.image_share] * len(tables)
    if plan.recordings:
        tables += plan.tables
        capacities += (max(plan.recordings.steps(index), 1),)
        shares.append(1.0)
    seed = plan.seed("shard", serial)
    return partial(Shard, tables, capacities, plan.flow.selectors(), seed, serial, shares)


def worker(plan: Plan, serial: int, shards: Sequence[Handle]) -> Callable[[], Worker]:
    assert plan.envs is not None
    return partial(
        Worker,
        serial=serial,
        stepper=partial(
            plan.envs.stepper,
            plan.config.actors.envs,
            plan.roster,
            plan.flow.resets_at_once,
            seed=plan.seed("envs", serial),
            may_lag=None if plan.in_lockstep else plan.deadlines.call("worker"),
        ),
        policies=partial(traced_policies, plan.policies),
        tables=plan.tables,
        chunk_steps=plan.chunk_steps,
        round_steps=plan.largest_permit,
        prioritized=plan.config.replay.prioritized,
        shards=shards,
        deadline=plan.deadlines.link,
        seed=plan.seed("worker", serial),
        hindsight=plan.hindsight,
    )


def learner(
    plan: Plan,
    serial: int,
    shards: Sequence[Handle],
    training_state: Mapping[str, TrainingState] | None = None,
    has_gpu: bool = False,
    membership: Membership | None = None,
) -> Callable[[], Learner]:
    config = plan.config
    seed = plan.seed("learner", serial)
    return partial(
        Learner,
        algorithm=plan.algorithm,
        roster=plan.roster,
        settings=config.algo,
        synchronized=config.replay.sampling == "synchronized",
        shards=shards,
        deadline=plan.deadlines.link,
        feed=plan.flow.feed(plan.tables, plan.block_batches, seed),
        options=config.learner,
        threads=plan.threads,
        seed=seed,
        training_state=training_state,
        outlook=plan.outlook,
        gpu_reserved=has_gpu,
        membership=membership,
    )


def evaluator(plan: Plan) -> Callable[[], Evaluator]:
    assert plan.eval_envs is not None
    stepper = partial(plan.eval_envs.stepper, roster=plan.roster)
    return partial(Evaluator, stepper, plan.policies, plan.config.eval)
