"""The one loop that drives the cores, from a run's start to its last checkpoint."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from actors.env_calls import EnvCallError, EnvCalls
from actors.evaluator import as_result
from actors.opponents.pool import Pool
from apex.checkpoint.checkpoints import Checkpoints
from apex.checkpoint.env_calls import restored_calls
from apex.checkpoint.held_state import HeldState
from apex.checkpoint.resumption import Resumption
from apex.checkpoint.warm_start import WarmStart
from apex.folder.run_folder import take_request
from apex.metrics.polls import Polls
from apex.metrics.records import Records
from apex.metrics.tally import Tally
from apex.plan.plan import Plan, callbacks_of
from apex.run.callbacks import Run, call_all
from apex.run.evaluations import Evaluations
from apex.run.loading import Loading
from apex.run.past_versions import PastVersions
from apex.run.sizing import Sizing
from apex.run.watchdog import Watchdog
from apex.run.work import Work
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex.runtime.interface import Runtime
from apex_plumbing import clock
from apex_plumbing.links import Lost
from learner.trainer import TrainingState
from replay_service.messages import Weights

_BUDGETS = ("stop.env_steps", "stop.updates")
_LAST_BLOCKS = 4
_LOOK_SECONDS = 0.5  # Between looks at the run folder and at what waits to be placed.
_POLL_SECONDS = 1.0  # Between calls of the shards, at most: that is how a lost one is noticed.
_REPORT_SECONDS = 0.5  # That a report waits for the shards' counts.
_ANSWER_SECONDS = 2.0  # That a run in trouble waits for the learner, before it saves what it holds itself.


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
        warm_start: WarmStart | None = None,
    ) -> None:
        self._plan = plan
        self._runtime = runtime
        self._config = plan.config
        self._check = check
        self._tally = tally
        self._records = records
        self._resumption = resumption
        self._warm_start = warm_start
        self._fleet = Fleet(plan, runtime, self, resumption.training.processes if resumption else {})
        self._watchdog = Watchdog(plan.deadlines.stall)
        self._held = HeldState(runtime, resumption.training_state if resumption else None)
        self._env_calls = env_calls = EnvCalls(
            restored_calls(resumption.training.env_calls) if resumption else ()
        )
        pool = resumption.pool if resumption else Pool(plan.config.agents.past_versions)
        past = PastVersions(plan, runtime, tally, pool)
        self._sizing = Sizing(plan, tally, runtime.permit_seconds)
        self._work = Work(plan, self._fleet, tally, self._held, self._watchdog, env_calls, past, self._sizing)
        self._loading = Loading(plan, self._fleet)
        self._polls = Polls(self._fleet, tally, self._work.polled)
        self._checkpoints = Checkpoints(plan, self._fleet, tally, records, self._held, env_calls, pool)
        self._evaluations = Evaluations(
            plan, runtime, self._fleet, tally, self._checkpoints, self._watchdog, self._may_evaluate
        )
        if resumption:
            self._checkpoints.evaluated_updates = resumption.training.evaluated_updates
        self._callbacks = callbacks_of(plan.config)
        self._run = Run(plan, env_calls, self._newest_weights)
        self._is_reporting_evaluation = False
        self._phase: str | None = "starting"
        self._next_report = math.inf
        self._next_look = 0.0
        self._hurried_since = math.inf  # When the run was told to stop, by anything but a budget.
        self._report_by: float | None = None  # For a report that waits for the shards' counts.

    def run(self) -> str:
        """Train until a stop condition is met, and return its key."""
        self._start()
        while not (reason := self._stop_reason()):
            self._work.grant_collection(self._seconds_left())
            self._grant_training()
            self._evaluations.start_if_due(self._work.weights)
            self._checkpoints.save_if_due()
            self._turn()
            self._wait(lambda: not self._evaluations.unreported)  # A callback may act on it.
        self._finish(reason)
        return reason

    def save_in_trouble(self, error: BaseException) -> None:
        """Write a checkpoint with the cores that are left, unless the run never got as far as training."""
        if isinstance(error.__cause__, EnvCallError):
            self._env_calls.forget(error.__cause__.args[0])
        self._fleet.replacing = False
        self._check = lambda: None
        self._next_report = math.inf
        if self._phase == "starting":
            return
        self._phase = "saving"
        self._loading.cancel()
        self._checkpoints.cancel()
        self._work.close()
        self._held.copy_now()
        self._count_last_steps(_REPORT_SECONDS)
        self._wait(lambda: not self._held.is_copying, _REPORT_SECONDS)
        if self._fleet.ready("learner"):
            self._checkpoints.save()
            self._wait(lambda: self._checkpoints.is_writing or not self._checkpoints.busy, _ANSWER_SECONDS)
            if self._checkpoints.busy and not self._checkpoints.is_writing:
                self._checkpoints.save_alone()  # Whoever sent a signal may not wait for a deadline.
        else:
            self._checkpoints.save_alone()
            if self._config.checkpoint.replay and self._fleet.ready("shard"):
                self._checkpoints.save()
        self._wait(lambda: not self._checkpoints.busy)

    def close(self) -> None:
        self._loading.cancel()
        self._checkpoints.cancel()

    def ready(self, process: Process) -> None:
        self._work.ready(process)
        if process.role == "shard" and self._fleet.replacing:
            self._loading.ready(process)

    def lost(self, process: Process, notice: str | None) -> None:
        self._work.lost(process)
        self._loading.lost(process)
        self._watchdog.lost(process)
        if notice:
            self._tally.count("restarts_total", role=process.role)
            self._records.display.say(notice, "yellow")

    def training_state(self) -> dict[str, TrainingState] | None:
        """A new learner's versions go on from the lost one's, so that no step's lag is below zero."""
        if (newest := self._held.newest()) is None:
            return self._warm_start.training_state if self._warm_start else None
        return {
            name: TrainingState(
                replace(weights, version=self._work.versions.get(name, weights.version)), state
            )
            for name, (weights, state) in newest.items()
        }

    def _start(self) -> None:
        fleet = self._fleet
        if self._warm_start:
            self._records.display.say(self._warm_start.description)
        fleet.start()
        self._work.workers_changed()
        self._wait(self._can_start)
        if self._resumption:
            self._checkpoints.restore(self._resumption)
            self._wait(lambda: not self._checkpoints.busy)
            self._work.pacer.restart(self._tally.shards.live_stored)
            self._records.open()
        else:
            while self._held.saved is None:  # From then on the run can be resumed, and its learner replaced.
                self._wait(lambda: bool(fleet.ready("learner")))
                self._save()
        self._phase = None
        self._sizing.start()
        self._next_report = 0.0

    def _can_start(self) -> bool:
        are_shards_ready = self._fleet.ready("shard") == self._fleet.all("shard") and not self._loading.busy
        return self._work.weights is not None and are_shards_ready

    def _grant_training(self) -> None:
        if self._loading.can_serve:
            self._work.grant_training()

    def _finish(self, reason: str) -> None:
        """Store every step, make the updates owed for them, evaluate, and save."""
        self._phase = "finishing"
        if reason not in _BUDGETS:
            self._hurried_since = clock.now()
        work = self._work
        self._wait(lambda: not work.collecting)
        for worker in self._fleet.ready("worker"):
            work.flush(worker)
        self._wait(lambda: not work.collecting)
        self._make_last_updates(reason)
        if reason != self._evaluations.stop_reason():
            self._evaluate_last(reason)
        self._wait(lambda: not self._evaluations.unreported)
        self._next_report = math.inf
        work.close()
        self._count_last_steps(math.inf)
        self._save()
        self._report(is_last=True)
        self._say_notices()
        if self._tally.updates and (idle := [name for name, version in work.versions.items() if not version]):
            self._records.display.say(f"never updated, for want of steps: {', '.join(idle)}", "yellow")

    def _make_last_updates(self, reason: str) -> None:
        """The step budget settles all that is owed.

        Other stops should be prompt, so they settle only a few calls' worth. Unless the run has very
        many workers, the ratio is then within its tolerance.
        """
        work = self._work
        most = self._tally.updates + _LAST_BLOCKS * self._plan.call_updates
        while True:
            if self._gives_up_on("learner", reason):
                self._records.display.say(
                    "the last updates are left out, since the learner is held up", "yellow"
                )
                break
            is_wanted = not self._is_hurried(reason) or self._tally.updates < most
            if self._plan.flow.is_paced and is_wanted:
                self._grant_training()
            if not work.training and work.weights is not None:
                break
            self._turn()
        self._wait(lambda: not work.training)

    def _evaluate_last(self, reason: str) -> None:
        evaluations = self._evaluations
        while evaluations.busy or evaluations.is_behind:
            has_no_weights = self._work.weights is None and self._gives_up_on("learner", reason)
            is_held_up = not evaluations.busy and (has_no_weights or self._gives_up_on("evaluator", reason))
            if is_held_up or not self._may_evaluate():
                self._records.display.say("the last weights have no score, since time is up", "yellow")
                return
            evaluations.start(self._work.weights)
            self._turn()

    def _may_evaluate(self) -> bool:
        """In local mode, a long evaluation leaves the loop no other turn to notice a signal in."""
        self._check()
        overtime = max(clock.now() - self._hurried_since, -self._seconds_left())
        return self._phase != "saving" and overtime < self._plan.deadlines.overtime

    def _is_hurried(self, reason: str) -> bool:
        return reason not in _BUDGETS or self._seconds_left() <= 0

    def _gives_up_on(self, role: str, reason: str) -> bool:
        """A run that has been told to stop does not wait for room, or for a link to come back."""
        held_up = max(self._watchdog.wasted(role), self._fleet.waited_for_room(role) or 0)
        return self._is_hurried(reason) and held_up > self._plan.deadlines.grace

    def _count_last_steps(self, seconds: float) -> None:
        """Whatever no shard has reported by the end of this is lost."""
        self._wait(lambda: not self._polls.busy, seconds)
        self._polls.ask()
        self._wait(lambda: not self._polls.busy, seconds)
        self._tally.account.check(self._tally.account.sent)

    def _save(self) -> None:
        self._checkpoints.save()
        self._wait(lambda: not self._checkpoints.busy)

    def _stop_reason(self) -> str | None:
        stop = self._config.stop
        if reason := self._evaluations.stop_reason() or self._run.stop_reason:
            return reason
        if stop.env_steps is not None and self._tally.env_steps >= stop.env_steps:
            return "stop.env_steps"
        if stop.updates is not None and self._tally.updates >= stop.updates:
            return "stop.updates"
        return "stop.seconds" if self._seconds_left() <= 0 else None

    def _seconds_left(self) -> float:
        return (self._config.stop.seconds or math.inf) - self._tally.own_train_seconds

    def _wait(self, done: Callable[[], bool], seconds: float = math.inf) -> None:
        end = clock.awake() + seconds
        while not done() and clock.awake() < end:
            self._turn()

    def _turn(self) -> None:
        """Every wait of a run is made of these, so none can escape the deadlines or the watchdog."""
        try:
            is_under_way = self._is_under_way()  # Before the replies, which may leave no call open.
            self._fleet.calls.settle()
            self._loading.look()
            self._evaluations.look()
            self._watchdog.look(is_under_way, self._waiting)
            if clock.now() >= self._next_look and self._fleet.replacing:
                self._next_look = clock.now() + _LOOK_SECONDS
                self._look()
        finally:
            self._check()  # A signal to a whole container ends the actors too, and is the real cause.
        if self._next_report < math.inf:
            self._poll_and_report()

    def _is_under_way(self) -> bool:
        """While training, a save or an evaluation is no progress."""
        return bool(
            self._work.collecting
            or self._work.training
            or self._loading.busy
            or (self._phase and (self._checkpoints.busy or self._evaluations.busy or self._polls.busy))
            or (self._evaluations.unreported and self._report_by is not None)
            or self._fleet.is_anyone_coming()
        )

    def _waiting(self) -> str:
        return f"nothing is under way while {self._phase or 'training'}; {self._work.waiting()}"

    def _poll_and_report(self) -> None:
        now = clock.now()
        if self._report_by is not None and (now >= self._report_by or not self._polls.busy):
            self._report_by = None
            self._report()
        if self._report_by is None and (now >= self._next_report or self._evaluations.unreported):
            self._next_report = now + self._config.metrics.every_seconds
            self._report_by = now + _REPORT_SECONDS
            self._is_reporting_evaluation = bool(self._evaluations.unreported)
            self._polls.ask()
        elif now >= self._polls.asked + min(_POLL_SECONDS, self._plan.deadlines.base / 4):
            self._polls.ask()

    def _report(self, is_last: bool = False) -> None:
        """Callbacks get an evaluation with the report that it began, so the clock has no say in when."""
        report = self._records.report(is_last)
        evaluation = None
        if self._is_reporting_evaluation and self._evaluations.unreported:
            evaluation = as_result(self._evaluations.unreported)
            self._evaluations.unreported = None
        self._is_reporting_evaluation = False
        call_all(self._callbacks, self._run, report, evaluation, self._plan.deadlines.callback)

    def _newest_weights(self) -> dict[str, Weights]:
        """The learner's; or if it has gone, those that the driver holds."""
        if self._work.weights is not None:
            with suppress(Lost, TimeoutError):
                return dict(self._runtime.fetch(self._work.weights).result(self._plan.deadlines.grace))
        return {name: state.weights for name, state in (self._held.newest() or {}).items()}

    def _say_notices(self) -> None:
        for notice in self._work.take_notices():
            self._records.display.say(notice, "yellow")

    def _look(self) -> None:
        self._runtime.check()
        self._say_notices()
        room = self._fleet.look_for_room()
        roles = [role for role in ("learner", "shard", "worker") if self._fleet.all(role)]
        missing = [f"waiting for a {role} to start" for role in roles if not self._fleet.has_ready(role)]
        if not self._loading.can_serve:
            missing.append("waiting for a shard to get the dataset")
        running = len(self._fleet.ready("worker"))
        started = len(self._fleet.all("worker"))
        if running < started:
            missing.append(f"starting workers ({running:,} of {started:,} are up)")
        self._tally.waiting_for = room or self._phase or next(iter(missing), None)
        if self._phase == "starting" and room:
            self._records.report()
        elif self._phase == "starting":
            self._records.display.starting(running, started)
        self._follow_requests_and_load(running, started)

    def _follow_requests_and_load(self, running: int, started: int) -> None:
        if self._phase != "finishing" and (count := take_request(self._records.out, self._plan.most_workers)):
            self._sizing.keep_count()
            self._scale(count)
            self._records.scaled(count)
            self._records.display.say(f"scaling to {count} worker{'s' * (count > 1)}")
        elif self._phase is None and (wanted := self._sizing.look(running, started)) > started:
            self._scale(wanted)
            self._records.display.say(f"scaling to {wanted} workers, since the learner waits for steps")

    def _scale(self, count: int) -> None:
        leaving = self._fleet.scale(count)
        self._work.workers_changed()
        for worker in leaving:
            self._work.flush(worker)
