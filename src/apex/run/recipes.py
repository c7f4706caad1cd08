"""How a plan's cores are made. A recipe is pickled to the process that follows it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from actors.evaluator import Evaluator
from actors.worker import Worker
from apex.run.plan import Plan
from learner.feed import Feed, ReplayFeed
from learner.learner import Learner
from learner.queue_feed import QueueFeed
from learner.trainer import Learnt
from replay_service.messages import Handle
from replay_service.shard import Shard

# `serial` counts all the processes of a role that the run has started, so no two share a seed.


def shard(plan: Plan, index: int, serial: int) -> Callable[[], Shard]:
    return partial(Shard, plan.tables, plan.capacities[index], plan.rules, plan.seed("shard", serial), serial)


def worker(plan: Plan, serial: int, shards: Sequence[Handle]) -> Callable[[], Worker]:
    # With no lag allowed, a step left over from a permit would be too old for the next batch.
    resets_at_once = plan.on_policy is not None and plan.on_policy.max_lag == 0
    return partial(
        Worker,
        serial=serial,
        stepper=partial(plan.envs.stepper, plan.config.actors.envs, plan.roster, resets_at_once),
        policies=plan.policies,
        tables=plan.tables,
        chunk_steps=plan.chunk_steps,
        prioritized=plan.config.replay.prioritized,
        shards=shards,
        deadline=plan.deadlines.link,
        seed=plan.seed("worker", serial),
    )


def learner(
    plan: Plan,
    serial: int,
    shards: Sequence[Handle],
    learnt: Mapping[str, Learnt] | None = None,
    has_gpu: bool = False,
) -> Callable[[], Learner]:
    config, seed = plan.config, plan.seed("learner", serial)
    feed: Callable[..., Feed] = partial(ReplayFeed, plan=plan.feed, rng=np.random.default_rng(seed))
    if plan.on_policy:
        policies, batch = list(plan.roster.specs), config.learner.batch_size
        feed = partial(QueueFeed, policies=policies, batch=batch, max_lag=plan.on_policy.max_lag)
    return partial(
        Learner,
        algorithm=plan.algorithm,
        roster=plan.roster,
        settings=config.algo,
        synchronized=config.replay.sampling == "synchronized",
        shards=shards,
        deadline=plan.deadlines.link,
        feed=feed,
        options=config.learner,
        threads=plan.threads,
        seed=seed,
        learnt=learnt,
        outlook=plan.outlook,
        gpu_reserved=has_gpu,
    )


def evaluator(plan: Plan) -> Callable[[], Evaluator]:
    return partial(Evaluator, partial(plan.envs.stepper, roster=plan.roster), plan.policies, plan.config.eval)
