"""Starts a plan's shards, learner, workers and evaluator."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from actors.evaluator import Evaluator
from actors.worker import Worker
from apex.run.plan import Plan
from apex.run.runtime import Core, Runtime
from learner.learner import Learner
from replay_service.shard import Shard


class Cores:
    """`building` holds, under each core's name, the call that builds it."""

    def __init__(self, plan: Plan, runtime: Runtime) -> None:
        config = plan.config
        self.building: dict[str, Future[None]] = {}

        def spawn(name: str, make: Callable[[], object]) -> Core:
            core, self.building[name] = runtime.spawn(name.split()[0], make)
            return core

        self.shards = [
            spawn(
                f"shard {index}",
                partial(Shard, plan.layout, capacity, plan.exponents, plan.seed("shard", index)),
            )
            for index, capacity in enumerate(plan.capacities)
        ]
        learner = partial(
            Learner,
            plan.algorithm,
            plan.spec,
            config.algo,
            self.shards,
            plan.feed,
            config.learner.device,
            plan.threads,
            plan.seed("learner"),
        )
        self.learner = spawn("learner", learner)
        worker = partial(
            Worker,
            envs=plan.envs,
            count=config.actors.envs,
            policy=plan.policy,
            layout=plan.layout,
            shards=self.shards,
            capacity=min(plan.capacities),
            prioritized=config.replay.prioritized,
            deadline=config.faults.deadline_seconds,
        )
        self.workers = [
            spawn(f"worker {index}", partial(worker, index, seed=plan.seed("worker", index)))
            for index in range(plan.workers)
        ]
        self.evaluator = None
        if config.eval.episodes:
            self.evaluator = spawn("evaluator", partial(Evaluator, plan.envs, plan.policy, config.eval))
