"""The one loop that drives the cores. It sees receipts only: data goes from core to core."""

import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from actors.collect_stats import CollectStats
from actors.worker import Permit, Receipt
from apex.metrics.tally import Tally
from apex.run.calls import Calls
from apex.run.cores import Cores
from apex.run.pacer import Pacer
from apex.run.plan import Plan
from apex.run.records import Records
from apex.run.runtime import Runtime
from learner.learner import Progress
from replay_service.messages import Stats

_IN_FLIGHT = 2  # Calls a core: one runs while the next waits, so it never idles for the loop.
_LAST_BLOCKS = 4
_TICK = 0.1  # Seconds between looks at the clock and at signals.


class Loop:
    """`check` is called at every turn, and stops the run by raising."""

    def __init__(
        self, plan: Plan, runtime: Runtime, tally: Tally, records: Records, check: Callable[[], None]
    ) -> None:
        self._plan, self._runtime, self._check = plan, runtime, check
        self._tally, self._records = tally, records
        self._config = config = plan.config
        self._pacer = Pacer(
            ratio=config.replay.samples_per_insert,
            warmup=config.replay.warmup,
            budget=config.stop.env_steps,
            workers=plan.workers,
            envs=config.actors.envs,
            largest_permit=plan.largest_permit,
            block=plan.feed.batches,
            update_steps=config.learner.batch_size * plan.layout.window.steps,
        )
        self._calls = Calls(config.faults.deadline_seconds)
        self._cores = Cores(plan, runtime)
        self._free_workers: deque[int] = deque()  # A worker is here once for each call it can take.
        self._worker_versions = [-1] * plan.workers
        self._weights: Any = None  # A reference to the newest, of version `tally.updates`.
        self._collecting = self._training = self._polling = 0
        self._evaluator_free, self._evaluated_version = False, 0
        self._next_evaluation = config.eval.every_steps or math.inf
        self._next_report = 0.0
        self._next_checkpoint = time.monotonic() + (config.checkpoint.every_seconds or math.inf)
        ladder = partial(config.algo.epsilons, plan.workers * config.actors.envs)
        self._epsilons = {warming_up: ladder(warming_up) for warming_up in (False, True)}

    def run(self) -> str:
        """Train until a stop condition is met, and return its key."""
        for name, building in self._cores.building.items():
            self._calls.watch(name, building, partial(self._built, name))
        while not (reason := self._stop_reason()):
            self._grant_collection()
            self._grant_training()
            is_due = self._pacer.collected >= self._next_evaluation
            if is_due and self._tally.updates > self._evaluated_version:
                self._evaluate()
            self._turn()
        self._finish(reason)
        return reason

    def save_latest(self) -> None:
        if self._weights is not None:
            self._records.save("latest", self._runtime.fetch(self._weights), self._tally.env_steps)

    def _finish(self, reason: str) -> None:
        """Store every step, make the updates owed for them, evaluate, and read the last counts."""
        self._tally.phase = "finishing"
        self._wait(lambda: not self._collecting)
        for worker in sorted(set(self._free_workers)) if self._pacer.collected else ():
            self._collect(worker, 0, flush=True)
        self._wait(lambda: not self._collecting)
        # The step budget settles all that is owed. Other stops should be prompt, so they settle only
        # the pacer's least lead, beyond which the ratio is within its tolerance anyway.
        most = self._tally.updates + _LAST_BLOCKS * self._plan.feed.batches
        while True:
            unhurried = reason == "stop.env_steps" and self._seconds_left() > 0
            if self._config.replay.samples_per_insert and (unhurried or self._tally.updates < most):
                self._grant_training()
            if not self._training:
                break
            self._turn()
        if self._cores.evaluator and reason != "stop.eval_return":
            self._wait(lambda: self._evaluator_free)
            if self._tally.updates > self._evaluated_version or self._tally.best_return is None:
                self._evaluate()
                self._wait(lambda: self._evaluator_free)
        self._next_report = math.inf
        self._wait(lambda: not self._polling)
        self._poll()
        self._wait(lambda: not self._polling)

    def _stop_reason(self) -> str | None:
        stop, best = self._config.stop, self._tally.best_return
        if stop.eval_return is not None and best is not None and best >= stop.eval_return:
            return "stop.eval_return"
        if stop.env_steps is not None and self._pacer.collected >= stop.env_steps:
            return "stop.env_steps"
        return "stop.seconds" if self._seconds_left() <= 0 else None

    def _seconds_left(self) -> float:
        return (self._config.stop.seconds or math.inf) - self._tally.train_seconds

    def _wait(self, done: Callable[[], bool]) -> None:
        while not done():
            self._turn()

    def _turn(self) -> None:
        try:
            self._calls.settle(_TICK)
        finally:
            self._check()  # A signal to the whole process group ends actors too, and is the real cause.
        now = time.monotonic()
        if now >= self._next_report and not self._polling and self._tally.phase != "starting":
            self._next_report = now + self._config.metrics.every_seconds
            self._poll()
        if now >= self._next_checkpoint:
            self._next_checkpoint = now + (self._config.checkpoint.every_seconds or math.inf)
            self.save_latest()

    def _built(self, name: str, _: None) -> None:
        role, _space, index = name.partition(" ")
        if role == "worker":
            self._free_workers += [int(index)] * _IN_FLIGHT
            self._tally.workers_alive += 1
        elif role == "learner":
            self._train(0)  # For the first weights.
        elif role == "evaluator":
            self._evaluator_free = True

    def _grant_collection(self) -> None:
        while self._weights is not None and self._free_workers and (steps := self._pacer.grant_steps()):
            self._tally.start()
            self._collect(self._free_workers.popleft(), steps)

    def _collect(self, worker: int, steps: int, flush: bool = False) -> None:
        warming_up = self._pacer.granted - steps < self._config.replay.warmup
        # Dealt in turn, so that each worker spans the whole ladder.
        epsilons = self._epsilons[warming_up][worker :: self._plan.workers]
        permit = Permit(steps, epsilons, min(self._runtime.permit_seconds, self._seconds_left()), flush)
        version = self._tally.updates
        weights = None if self._worker_versions[worker] == version else self._weights
        self._worker_versions[worker] = version

        def collected(receipt: Receipt) -> None:
            self._collecting -= 1
            self._free_workers.append(worker)
            self._pacer.collected_steps(steps, receipt.collected.n_steps, receipt.inserted)
            self._tally.collected(receipt, version)

        self._collecting += 1
        self._calls.watch(
            f"worker {worker}", self._cores.workers[worker].call("collect", permit, weights), collected
        )

    def _grant_training(self) -> None:
        while self._training < _IN_FLIGHT and (updates := self._pacer.grant_updates()):
            self._train(updates)

    def _train(self, updates: int) -> None:
        call, weights = self._cores.learner.call_and_keep("train", updates)

        def trained(progress: Progress) -> None:
            self._training -= 1
            self._pacer.made_updates(progress.updates, progress.steps)
            self._tally.trained(progress)
            self._weights = weights

        self._training += 1
        self._calls.watch("learner", call, trained)

    def _evaluate(self) -> None:
        if not (self._cores.evaluator and self._evaluator_free):
            return
        weights, steps, every = self._weights, self._tally.env_steps, self._config.eval.every_steps
        self._evaluator_free, self._evaluated_version = False, self._tally.updates
        seed = self._plan.seed("eval", self._tally.updates)
        self._next_evaluation = (steps // every + 1) * every if every else math.inf

        def evaluated(stats: CollectStats) -> None:
            self._evaluator_free, self._next_report = True, 0.0
            if self._tally.best_return is None or stats.return_mean >= self._tally.best_return:
                self._records.save("best", self._runtime.fetch(weights), steps, stats.return_mean)
            self._tally.evaluated(stats, steps)

        self._calls.watch("evaluator", self._cores.evaluator.call("evaluate", seed, weights), evaluated)

    def _poll(self) -> None:
        """Ask the shards for their counts, and report once all have answered."""

        def answered(shard: int, stats: Stats) -> None:
            self._polling -= 1
            self._tally.shards[shard] = stats
            if not self._polling:
                self._records.report()

        self._polling = len(self._cores.shards)
        for index, shard in enumerate(self._cores.shards):
            self._calls.watch(f"shard {index}", shard.call("stats"), partial(answered, index))
