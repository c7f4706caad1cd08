"""The one loop that drives the cores, from a run's start to its last checkpoint."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from apex.metrics.tally import Tally
from apex.run.calls import Member
from apex.run.checkpoints import Checkpoints
from apex.run.evaluations import Evaluations
from apex.run.fleet import Fleet
from apex.run.plan import Plan
from apex.run.records import Records
from apex.run.resumption import Resumption
from apex.run.run_folder import take_request
from apex.run.runtime import Runtime
from apex.run.work import Work
from learner.trainer import Learnt
from replay_service.stats import Stats

_LAST_BLOCKS = 4
_TICK = 0.1  # Seconds between looks at the clock and at signals.
_LOOK_SECONDS = 0.5  # Between looks at the run folder and at what waits to be placed.
_POLL_SECONDS = 1.0  # Between calls of the shards, at most: that is how a lost one is noticed.


class Loop:
    """`check` is called at every turn, and stops the run by raising."""

    def __init__(
        self,
        plan: Plan,
        runtime: Runtime,
        tally: Tally,
        records: Records,
        check: Callable[[], None],
        resumption: Resumption | None,
    ) -> None:
        self._plan, self._runtime, self._config, self._check = plan, runtime, plan.config, check
        self._tally, self._records, self._resumption = tally, records, resumption
        self._fleet = Fleet(plan, runtime, self, resumption.training.processes if resumption else {})
        self._work = Work(plan, self._fleet, tally)
        self._checkpoints = Checkpoints(plan, self._fleet, tally, records)
        self._evaluations = Evaluations(plan, runtime, self._fleet, tally, self._checkpoints)
        if resumption:
            self._checkpoints.learnt = resumption.learnt
            self._checkpoints.evaluated_updates = resumption.training.evaluated_updates
        self._phase: str | None = "starting"
        self._polling, self._last_poll = 0, 0.0
        self._next_report, self._next_look = math.inf, 0.0

    def run(self) -> str:
        """Train until a stop condition is met, and return its key."""
        self._start()
        while not (reason := self._stop_reason()):
            self._work.grant_collection(min(self._runtime.permit_seconds, self._seconds_left()))
            self._work.grant_training()
            self._evaluations.start_if_due(self._work.weights)
            self._checkpoints.save_if_due()
            self._turn()
        self._finish(reason)
        return reason

    def save_in_trouble(self) -> None:
        """Write a checkpoint with the cores that are left, unless the run never got as far as training."""
        self._fleet.replacing, self._check, self._next_report = False, lambda: None, math.inf
        if self._phase != "starting":
            self._phase = "saving"
            self._checkpoints.save()
            self._wait(lambda: not self._checkpoints.busy)

    def close(self) -> None:
        self._checkpoints.cancel()

    def ready(self, member: Member) -> None:
        self._work.ready(member)

    def lost(self, member: Member, notice: str | None) -> None:
        self._work.lost(member)
        if notice:
            self._tally.count("restarts_total", role=member.role)
            self._records.display.say(notice, "yellow")

    def learnt(self) -> dict[str, Learnt] | None:
        """A new learner's versions go on from the lost one's, so that no step's lag is below zero."""
        if self._checkpoints.learnt is None:
            return None
        return {
            name: Learnt(replace(weights, version=self._work.versions.get(name, weights.version)), state)
            for name, (weights, state) in self._checkpoints.learnt.items()
        }

    def _start(self) -> None:
        fleet = self._fleet
        fleet.start()
        self._work.workers_changed()
        self._wait(lambda: self._work.weights is not None and fleet.ready("shard") == fleet.all("shard"))
        if self._resumption:
            self._checkpoints.restore(self._resumption)
            self._wait(lambda: not self._checkpoints.busy)
            self._work.pacer.restart(self._tally.shards.stored)
            self._records.open()
        else:
            self._save()  # From now on the run can be resumed, and its learner replaced.
        self._phase, self._next_report = None, 0.0

    def _finish(self, reason: str) -> None:
        """Store every step, make the updates owed for them, evaluate, and save."""
        self._phase, work, evaluations = "finishing", self._work, self._evaluations
        self._wait(lambda: not work.collecting)
        for worker in self._fleet.ready("worker"):
            work.flush(worker)
        self._wait(lambda: not work.collecting)
        # The step budget settles all that is owed. Other stops should be prompt, so they settle only
        # the pacer's least lead, beyond which the ratio is within its tolerance anyway.
        most = self._tally.updates + _LAST_BLOCKS * self._plan.call_updates
        while True:
            unhurried = reason == "stop.env_steps" and self._seconds_left() > 0
            if self._config.replay.samples_per_insert and (unhurried or self._tally.updates < most):
                work.grant_training()
            if not work.training and work.weights is not None:
                break
            self._turn()
        while reason != "stop.eval_return" and (evaluations.busy or evaluations.is_behind):
            evaluations.start(work.weights)
            self._turn()
        self._next_report = math.inf
        self._wait(lambda: not self._polling)
        self._poll(then=lambda: None)
        self._wait(lambda: not self._polling)
        self._save()
        self._records.report()
        if self._tally.updates and (idle := [name for name, version in work.versions.items() if not version]):
            self._records.display.say(f"never updated, for want of steps: {', '.join(idle)}", "yellow")

    def _save(self) -> None:
        """Wait for a checkpoint. A learner that is lost meanwhile is replaced, and asked again."""
        self._checkpoints.cancel()
        before = self._checkpoints.learnt
        while self._checkpoints.busy or self._checkpoints.learnt is before:
            if not self._checkpoints.busy:
                self._checkpoints.save()
            self._turn()

    def _stop_reason(self) -> str | None:
        stop, best = self._config.stop, self._tally.best_return
        if stop.eval_return is not None and best is not None and best >= stop.eval_return:
            return "stop.eval_return"
        if stop.env_steps is not None and self._tally.env_steps >= stop.env_steps:
            return "stop.env_steps"
        return "stop.seconds" if self._seconds_left() <= 0 else None

    def _seconds_left(self) -> float:
        return (self._config.stop.seconds or math.inf) - self._tally.own_train_seconds

    def _wait(self, done: Callable[[], bool]) -> None:
        while not done():
            self._turn()

    def _turn(self) -> None:
        try:
            self._fleet.calls.settle(_TICK)
        finally:
            self._check()  # A signal to a whole container ends the actors too, and is the real cause.
        now = time.monotonic()
        if now >= self._next_look and self._fleet.replacing:
            self._next_look = now + _LOOK_SECONDS
            self._look()
        is_due = now >= self._next_report or (self._evaluations.is_new and self._next_report < math.inf)
        if is_due and not self._polling:
            self._next_report, self._evaluations.is_new = now + self._config.metrics.every_seconds, False
            self._poll(then=self._records.report)
        elif self._next_report < math.inf and not self._polling and now >= self._last_poll + _POLL_SECONDS:
            self._poll(then=lambda: None)

    def _look(self) -> None:
        room = self._fleet.waiting_for_room()
        missing = [role for role in ("learner", "shard", "worker") if not self._fleet.ready(role)]
        self._tally.waiting_for = (
            room or self._phase or (f"waiting for a {missing[0]} to start" if missing else None)
        )
        if room and self._phase == "starting":
            self._records.report()
        if self._phase != "finishing" and (count := take_request(self._records.out, self._plan.most_workers)):
            leaving = self._fleet.scale(count)
            self._work.workers_changed()
            for worker in leaving:
                self._work.flush(worker)
            self._records.scaled(count)
            self._records.display.say(f"scaling to {count} worker{'s' * (count > 1)}")

    def _poll(self, then: Callable[[], None]) -> None:
        """Ask the shards for their counts."""

        def answered(shard: Member | None, stats: Stats | None) -> None:
            self._polling -= 1
            if shard and stats is not None:
                self._tally.shards.report(shard.index, stats)
            if not self._polling:
                then()

        shards = self._fleet.ready("shard")
        self._polling, self._last_poll = len(shards) + 1, time.monotonic()
        for shard in shards:
            self._fleet.calls.ask(shard, partial(answered, shard), "stats")
        answered(None, None)
