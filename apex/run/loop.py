"""The one loop that drives a run, from its start to its last checkpoint.

Its parts make the calls, and say what happened as events. What follows from an event is decided in `_handle`.
"""

import math
from collections.abc import Callable

from actors.env_calls import EnvCallError
from actors.evaluator import as_result
from apex.checkpoint.opponent_runs import OpponentRuns
from apex.checkpoint.resumption import Resumption
from apex.checkpoint.terms import episodes_digest
from apex.checkpoint.warm_start import WarmStart
from apex.folder.run_folder import take_request
from apex.metrics.counters import Counters
from apex.outside.relay import Relay
from apex.plan.plan import Plan
from apex.reporting.records import Records
from apex.run.baselines import Baselines, Scored
from apex.run.callbacks import Callbacks
from apex.run.checkpoints import Checkpoints, Committed, Parts
from apex.run.collection import Collected, Collection
from apex.run.evaluations import Evaluated, Evaluations, Unfinished
from apex.run.exploring import Exploring
from apex.run.loading import Loading
from apex.run.past_versions import PastVersions
from apex.run.polls import Polled, Polls
from apex.run.replay_saver import Refilled, ReplaySaver, Resumed
from apex.run.resume_summary import resume_summary
from apex.run.simulators import Simulators
from apex.run.sizing import Sizing
from apex.run.snapshots import Snapshots
from apex.run.training import Trained, Training
from apex.run.watchdog import Watchdog
from apex.runtime.calls import Event, Process
from apex.runtime.fleet import Fleet, Gone, Placed, Ready
from apex.runtime.interface import Runtime
from apex_plumbing import clock

_BUDGETS = ("stop.env_steps", "stop.updates")
_LAST_CALLS = 4  # Of the learner, in a run that has been told to stop.
_LOOK_SECONDS = 0.5  # Between looks at the run folder and at what waits to be placed.
_POLL_SECONDS = 1.0  # Between calls of the shards, at most: that is how a lost one is noticed.
_REPORT_SECONDS = 0.5  # That a report waits for the shards' counts.
_ANSWER_SECONDS = 2.0  # That a run in trouble waits for the learner, before it saves what it holds itself.


class Loop:
    """Wires the driver's parts together, and takes them through a run.

    Args:
        check_signals: called at every turn. It stops the run by raising.
        origin: what the run starts from, unless that is new weights.
        relay: holds the address, if simulators connect from outside.
    """

    def __init__(
        self,
        plan: Plan,
        runtime: Runtime,
        counters: Counters,
        records: Records,
        check_signals: Callable[[], None],
        opponents: OpponentRuns,
        origin: Resumption | WarmStart | None,
        relay: Relay | None = None,
    ) -> None:
        config = plan.config
        deadlines = plan.deadlines
        self._plan = plan
        self._runtime = runtime
        self._counters = counters
        self._records = records
        self._check_signals = check_signals
        self._origin = origin

        self._fleet = fleet = Fleet(config, plan.cores, deadlines, plan.placement.cluster, runtime)
        self._snapshots = snapshots = Snapshots(fleet, counters)
        episodes = episodes_digest(config, opponents.used)
        self._simulators = Simulators(relay, counters) if relay else None
        # With no environment, the simulators play the evaluations.
        players = self._simulators.busiest if self._simulators and not plan.cores.evaluator else None
        self._evaluations = Evaluations(config, episodes, deadlines, fleet, counters, snapshots, players)
        self._baselines = Baselines(config, episodes, deadlines, fleet, counters)
        self._callbacks = Callbacks(config, plan.roster, deadlines, runtime)
        self._past = PastVersions(config.agents, runtime, counters)
        latest = records.out / "checkpoints" / "latest"
        self._replay = ReplaySaver(
            config.checkpoint.replay, latest, plan.live_tables, fleet, counters, records.display
        )
        exploring = Exploring(config, plan.roster, counters)
        parts = Parts(
            records,
            counters,
            fleet,
            snapshots,
            self._evaluations,
            self._baselines,
            self._callbacks,
            self._past,
            self._replay,
            exploring,
        )
        self._checkpoints = Checkpoints(parts, plan.roster, opponents)
        if isinstance(origin, Resumption):
            self._checkpoints.restore(origin)

        self._pacer = plan.pacer(collected=counters.env_steps)
        self._sizing = Sizing(config, plan.counts, counters, runtime.request_seconds)
        self._collection = Collection(
            config, deadlines, fleet, counters, self._pacer, self._sizing, self._past, exploring
        )
        self._training = Training(config, deadlines, fleet, counters, self._pacer, exploring)
        self._loading = Loading(plan.recordings, plan.cores.shards, config.faults.restarts, deadlines, fleet)
        self._polls = Polls(fleet, counters)
        self._watchdog = Watchdog(deadlines.stall)

        self._phase: str | None = "starting"  # Then None while it trains, and "finishing" or "saving".
        self._hurried_since = math.inf  # When the run was told to stop, by anything but a budget.
        self._next_look = 0.0
        self._next_report = math.inf
        self._report_by: float | None = None  # For a report that waits for the shards' counts.
        self._is_reporting_evaluation = False

    def run(self) -> str:
        """Train until a stop condition is met, and return its key."""
        self._start()
        while not (reason := self._stop_reason()):
            self._evaluations.start_if_due()
            self._request_steps()
            self._request_updates()
            self._checkpoints.save_if_due()
            self._turn()
            self._wait(lambda: not self._evaluations.unreported)  # A callback may act on it.
        self._finish(reason)
        return reason

    def save_in_trouble(self, error: BaseException) -> None:
        """Write a checkpoint with the processes that are left, unless the run never got as far as training.

        Whoever sent a signal may not wait for long, so all but replay is saved first.
        """
        if isinstance(error.__cause__, EnvCallError):
            self._callbacks.env_calls.forget(error.__cause__.args[0])
        self._fleet.replacing = False
        self._check_signals = lambda: None
        self._next_report = math.inf
        if self._phase == "starting":
            return
        self._phase = "saving"
        self.close()
        self._collection.close()
        self._count_last_steps(_REPORT_SECONDS)
        self._checkpoints.save(with_replay=False)
        self._wait(lambda: not self._checkpoints.busy, _ANSWER_SECONDS)
        if self._checkpoints.busy:
            self._handle(self._checkpoints.save_alone())
        try:
            self._checkpoints.save_replay()
            self._wait_for_checkpoints()
        except Exception:  # The wait for the learner ends here too, so what is on disk stays.
            self._checkpoints.warn_if_behind()
            raise

    def close(self) -> None:
        self._loading.cancel()
        self._checkpoints.cancel()

    # What follows from each event.

    def _handle(self, event: Event | None) -> None:
        match event:
            case Collected(worker, result, asked):
                self._warn_of_links(worker, result.out_of_reach)
                for notice in result.notices:
                    self._records.display.warn_once(notice)
                self._watchdog.collected(worker, result, asked)
                if self._simulators and result.outside:
                    self._simulators.heard(worker, result.outside)
            case Trained(learner, progress, wanted, asked):
                self._warn_of_links(learner, progress.out_of_reach)
                self._watchdog.trained(progress, wanted, asked, self._counters.shards)
            case Polled(sent):
                self._counters.account.check(sent)
                self._training.check_supply(sent)
            case Unfinished() if self._may_evaluate():
                self._evaluations.go_on(event)
            case Unfinished():
                self._evaluations.give_up()
            case Evaluated(is_best=True):
                self._checkpoints.save_best(event)
            case (Evaluated() as result) | Committed(best=Evaluated() as result):
                self._evaluations.count(result)
                self._watchdog.progressed("evaluator")
            case Scored() as baseline:
                self._records.display.say(baseline.description)
            case Resumed(replay) if isinstance(self._origin, Resumption):
                for line in resume_summary(self._origin, replay, self._counters.shards, self._plan.config):
                    self._records.display.say(line)
            case Refilled(shard, steps):
                self._pacer.restart(self._counters.shards.live_stored)
                self._records.display.say(f"{shard} has {steps:,} saved steps back")
            case Placed(process):
                self._build(process)
            case Ready(process):
                self._welcome(process)
            case Gone():
                self._do_without(event)

    def _build(self, process: Process) -> None:
        state = self._snapshots.for_new_learner(self._training.versions)
        if state is None and isinstance(self._origin, WarmStart):
            state = self._origin.training_state
        self._fleet.build(process, state, self._replay.last_chunks(process))

    def _welcome(self, process: Process) -> None:
        if process.role == "worker":
            self._collection.add(process)
        elif process.role == "learner":
            self._training.learner_is_ready()
        elif process.role == "shard":
            self._replay.refill(process)
            if self._fleet.replacing:
                self._loading.ready(process)

    def _do_without(self, gone: Gone) -> None:
        process, notice, error = gone
        if process.role == "worker":
            self._collection.remove(process)
        elif process.role == "learner":
            self._training.learner_is_lost()
        elif process.role == "shard":
            self._counters.shards.lose(process.index)
            self._pacer.restart(self._counters.shards.live_stored)
            self._loading.lost(process)
        self._watchdog.lost(process)
        if notice:
            self._counters.count("restarts_total", role=process.role)
            self._records.display.say(notice, "yellow")
        if error:
            raise error

    def _warn_of_links(self, process: Process, out_of_reach: tuple[int, ...]) -> None:
        for shard in out_of_reach:
            self._records.display.warn_once(
                f"{process} cannot reach shard {shard}; check the network between them"
            )

    # The course of a run.

    def _start(self) -> None:
        if isinstance(self._origin, WarmStart):
            self._records.display.say(self._origin.description)
        self._fleet.start(self._plan.counts.learners, self._plan.counts.first_workers)
        self._collection.count_workers()
        self._wait(self._can_start)
        if isinstance(self._origin, Resumption):
            self._checkpoints.restore_replay(self._origin)
            self._wait_for_checkpoints()
            self._pacer.restart(self._counters.shards.live_stored)
            self._records.open()
        while (
            self._snapshots.newest is None
        ):  # From then on the run can be resumed, and its learner replaced.
            self._wait(lambda: self._fleet.has_ready("learner"))
            self._checkpoints.save(with_replay=False)
            self._wait_for_checkpoints()
        self._score_baselines()
        self._phase = None
        self._sizing.start()
        self._next_report = 0.0

    def _score_baselines(self) -> None:
        """They are saved at once, so that not even a kill has them scored twice."""
        if not self._baselines.unscored:
            return
        while self._baselines.unscored:
            self._baselines.request()
            self._turn()
        self._handle(self._checkpoints.save_alone())

    def _can_start(self) -> bool:
        are_shards_ready = self._fleet.ready("shard") == self._fleet.all("shard") and not self._loading.busy
        return self._training.broadcast is not None and are_shards_ready

    def _request_steps(self) -> None:
        if (broadcast := self._training.broadcast) is not None:
            self._past.add_if_due(broadcast.weights)
            if self._fleet.has_ready("shard"):
                self._collection.request(broadcast, self._callbacks.env_calls, self._seconds_left())

    def _request_updates(self) -> None:
        self._snapshots.take_if_due()
        if self._loading.can_serve:
            self._training.request()

    def _stop_reason(self) -> str | None:
        stop = self._plan.config.stop
        if reason := self._evaluations.stop_reason or self._callbacks.stop_reason:
            return reason
        if stop.env_steps is not None and self._counters.env_steps >= stop.env_steps:
            return "stop.env_steps"
        if stop.updates is not None and self._counters.updates >= stop.updates:
            return "stop.updates"
        return "stop.seconds" if self._seconds_left() <= 0 else None

    def _seconds_left(self) -> float:
        return (self._plan.config.stop.seconds or math.inf) - self._counters.own_train_seconds

    def _finish(self, reason: str) -> None:
        """Store every step, make the updates owed for them, evaluate, and save."""
        self._phase = "finishing"
        if reason not in _BUDGETS:
            self._hurried_since = clock.now()
        collection = self._collection
        self._wait(lambda: not collection.open_requests)
        for worker in self._fleet.ready("worker"):
            collection.flush(worker)
        self._wait(lambda: not collection.open_requests)
        self._make_last_updates(reason)
        if reason != self._evaluations.stop_reason:
            self._evaluate_last(reason)
        self._wait(lambda: not self._evaluations.unreported)
        self._next_report = math.inf
        collection.close()
        self._wait(lambda: not self._replay.is_refilling)
        self._count_last_steps(math.inf)
        self._records.conclude()
        self._checkpoints.cancel()
        self._checkpoints.save(with_replay=True)
        self._wait_for_checkpoints()
        self._report(is_last=True)
        if (
            self._callbacks.state() != self._checkpoints.saved_callbacks
        ):  # They have just had their last turn.
            self._handle(self._checkpoints.save_alone())
        idle = [policy for policy, version in self._training.versions.items() if not version]
        if self._counters.updates and idle:
            self._records.display.say(f"never updated, for want of steps: {', '.join(idle)}", "yellow")

    def _make_last_updates(self, reason: str) -> None:
        """The step budget settles all that is owed.

        Other stops should be prompt, so they settle only a few calls' worth. Unless the run has very
        many workers, the ratio is then within its tolerance.
        """
        training = self._training
        most = self._counters.updates + _LAST_CALLS * self._plan.calls.updates
        while not self._gives_up_on("learner", reason):
            is_wanted = not self._is_hurried(reason) or self._counters.updates < most
            if self._plan.config.flow.is_paced and is_wanted:
                self._request_updates()
            if not training.open_requests and training.broadcast is not None:
                return
            self._turn()
        self._records.display.say("the last updates are left out, since the learner is held up", "yellow")
        self._wait(lambda: not training.open_requests)

    def _evaluate_last(self, reason: str) -> None:
        evaluations = self._evaluations
        if self._simulators:  # They may be as slow as they like, so the wait for them has a limit.
            self._hurried_since = min(self._hurried_since, clock.now())
        while evaluations.busy or evaluations.is_behind:
            if evaluations.lacks_players:
                self._records.display.say(
                    "the last weights have no score, since no simulator plays", "yellow"
                )
                return
            has_no_learner = self._training.broadcast is None and self._gives_up_on("learner", reason)
            is_held_up = not evaluations.busy and (has_no_learner or self._gives_up_on("evaluator", reason))
            if is_held_up or not self._may_evaluate():
                self._records.display.say("the last weights have no score, since time is up", "yellow")
                return
            evaluations.start()
            self._turn()

    def _may_evaluate(self) -> bool:
        self._check_signals()  # In local mode, a long evaluation leaves the loop no other turn to do so.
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
        self._handle(self._polls.ask())
        self._wait(lambda: not self._polls.busy, seconds)
        self._counters.account.check(self._counters.account.sent)

    # One turn, of which every wait is made.

    def _wait_for_checkpoints(self) -> None:
        self._wait(lambda: not self._checkpoints.busy)
        for event in self._fleet.calls.posted():  # Of a save that needed no call.
            self._handle(event)

    def _wait(self, is_done: Callable[[], bool], seconds: float = math.inf) -> None:
        end = clock.awake() + seconds
        while not is_done() and clock.awake() < end:
            self._turn()

    def _turn(self) -> None:
        """No wait can escape the deadlines, the watchdog or a signal, since each turn looks at them all."""
        try:
            self._evaluations.look()
            is_under_way = self._is_under_way()  # Before the replies, which may leave no call open.
            for event in self._fleet.calls.events():
                self._handle(event)
            self._loading.look()
            if self._watchdog.look(is_under_way):
                self._watchdog.give_up(self._who_waits())
            if clock.now() >= self._next_look and self._fleet.replacing:
                self._next_look = clock.now() + _LOOK_SECONDS
                self._look_around()
        finally:
            self._check_signals()  # A signal to a whole container may end other processes, and is the cause.
        if self._next_report < math.inf:
            self._poll_and_report()

    def _is_under_way(self) -> bool:
        """While training, a save or an evaluation is no progress."""
        return bool(
            self._collection.open_requests
            or self._training.open_requests
            or self._loading.busy
            or self._baselines.busy
            or self._replay.is_refilling
            or (self._phase and (self._checkpoints.busy or self._evaluations.busy or self._polls.busy))
            or (self._evaluations.unreported and self._report_by is not None)
            or self._fleet.is_anyone_coming()
        )

    def _who_waits(self) -> str:
        waits = "the workers wait for the learner's weights"
        if self._training.broadcast is not None:
            stored = f"of which the shards hold {self._counters.shards.stored:,}"
            waits = f"the workers wait for updates, and the learner for steps, {stored}"
        return f"nothing is under way while {self._phase or 'training'}; {waits}"

    def _poll_and_report(self) -> None:
        now = clock.now()
        if self._report_by is not None and (now >= self._report_by or not self._polls.busy):
            self._report_by = None
            self._report()
        if self._report_by is None and (now >= self._next_report or self._evaluations.unreported):
            self._next_report = now + self._plan.config.metrics.every_seconds
            self._report_by = now + _REPORT_SECONDS
            self._is_reporting_evaluation = bool(self._evaluations.unreported)
            self._handle(self._polls.ask())
        elif now >= self._polls.asked + min(_POLL_SECONDS, self._plan.deadlines.base / 4):
            self._handle(self._polls.ask())

    def _report(self, is_last: bool = False) -> None:
        """Callbacks get an evaluation with the report that it began, so the clock has no say in when."""
        report = self._records.report(is_last)
        evaluation = None
        if self._is_reporting_evaluation and self._evaluations.unreported:
            evaluation = as_result(self._evaluations.unreported)
            self._evaluations.unreported = None
        self._is_reporting_evaluation = False
        self._callbacks.call(report, evaluation, self._training.broadcast, self._snapshots.newest)

    def _look_around(self) -> None:
        """See to what is slow to change: room for the processes, and the number of workers."""
        fleet = self._fleet
        self._runtime.check()
        room = fleet.look_for_room()
        roles = [role for role in ("learner", "shard", "worker") if fleet.all(role)]
        missing = [f"waiting for a {role} to start" for role in roles if not fleet.has_ready(role)]
        if not self._loading.can_serve:
            missing.append("waiting for a shard to get the dataset")
        running = len(fleet.ready("worker"))
        started = len(fleet.all("worker"))
        if running < started:
            missing.append(f"starting workers ({running:,} of {started:,} are up)")
        if self._simulators and (notice := self._simulators.look()):
            self._records.display.say(notice, "yellow")
        if self._simulators and not self._simulators.busiest():
            missing.append(f"waiting for a simulator to connect to ws://{self._plan.config.outside.address}/")
            if self._phase is None:
                self._records.display.warn_once(missing[-1])
        self._counters.waiting_for = room or self._phase or next(iter(missing), None)
        if self._phase == "starting" and room:
            self._records.report()
        elif self._phase == "starting":
            self._records.display.starting(running, started)

        if self._phase != "finishing" and (
            count := take_request(self._records.out, self._plan.counts.most_workers)
        ):
            self._sizing.keep_count()
            self._scale(count)
            self._records.scaled(count)
            self._records.display.say(f"scaling to {count} worker{'s' * (count > 1)}")
        elif self._phase is None and (wanted := self._sizing.look(running, started)) > started:
            self._scale(wanted)
            self._records.display.say(f"scaling to {wanted} workers, since the learner waits for steps")

    def _scale(self, count: int) -> None:
        leaving = self._fleet.scale(count)
        self._collection.count_workers()
        for worker in leaving:
            self._collection.flush(worker)
