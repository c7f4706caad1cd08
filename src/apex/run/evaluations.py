"""Evaluates the newest weights at the set cadence, one evaluation at a time, and keeps the best."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from actors.collect_stats import CollectStats
from apex.checkpoint.checkpoints import Checkpoints
from apex.metrics.tally import Tally
from apex.outcome import Score
from apex.plan.plan import Plan
from apex.run.watchdog import Watchdog
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex.runtime.interface import Runtime
from apex_plumbing import clock

_TIE = 1e-9  # Zero-sum self-play scores zero, give or take rounding, and its latest agent is its best.


class _Evaluation(NamedTuple):
    """One play of some weights. `steps` and `updates` are the run's when their first play began."""

    weights: Any
    steps: int
    updates: int
    seed: int
    is_confirming: bool = False


class Evaluations:
    """Each has a report of its own, so the next one waits for that.

    A result that needs confirming is dropped, and a second play of the same weights takes its place.

    Args:
        may_go_on: asked between the parts of a long one, and before a second play. If not, it is given up.

    Attributes:
        unreported: a result that has come. Whoever reports it clears this.
        last: the newest score.
    """

    def __init__(
        self,
        plan: Plan,
        runtime: Runtime,
        fleet: Fleet,
        tally: Tally,
        checkpoints: Checkpoints,
        watchdog: Watchdog,
        may_go_on: Callable[[], bool],
    ) -> None:
        self._may_go_on = may_go_on
        self._plan = plan
        self._runtime = runtime
        self._fleet = fleet
        self._tally = tally
        self._checkpoints = checkpoints
        self._watchdog = watchdog
        self.busy = False
        self.unreported: CollectStats | None = None
        self.last: Score | None = None
        self._keep_best: Callable[[], None] | None = None  # While a new best agent is on its way here.
        self._due = self._after(tally.schedule_steps)

    @property
    def is_behind(self) -> bool:
        """Whether the newest weights have no score yet."""
        is_scored = (
            self._tally.best_return is not None and self._tally.updates <= self._checkpoints.evaluated_updates
        )
        return bool(self._plan.config.eval.episodes) and not is_scored

    def stop_reason(self) -> str | None:
        """The stop that the best score, or the newest, has reached."""
        for score in filter(None, (self._tally.best, self.last)):
            if reason := self._stop_met_by(score):
                return reason
        return None

    def start_if_due(self, weights: Any) -> None:
        is_due = self._tally.schedule_steps >= self._due
        if is_due and self._tally.updates > self._checkpoints.evaluated_updates:
            self.start(weights)

    def start(self, weights: Any) -> None:
        evaluators = self._fleet.ready("evaluator")
        if self.busy or self.unreported or weights is None or not evaluators:
            return
        updates = self._tally.updates
        seed = self._plan.seed("eval", updates)
        self.busy = True
        self._play(evaluators[0], _Evaluation(weights, self._tally.env_steps, updates, seed))

    def _play(self, evaluator: Process, evaluation: _Evaluation) -> None:
        deadlines = self._plan.deadlines

        def played(stats: CollectStats | None) -> None:
            if stats is not None and not self._needs_confirming(evaluation, self._score(stats)):
                self._judge(evaluation, stats)
            elif evaluator.state != "ready" or not self._may_go_on():
                self.busy = False
            elif stats is None:
                watch(evaluator.core.call("go_on", deadlines.part))
            else:
                seed = self._plan.seed("confirm", evaluation.updates)
                self._play(evaluator, evaluation._replace(seed=seed, is_confirming=True))

        def watch(call: Future[Any]) -> None:
            self._fleet.calls.watch(evaluator, call, played, deadlines.evaluation)

        # The evaluator still holds the weights, even if the learner that had them has gone since.
        weights = None if evaluation.is_confirming else evaluation.weights
        watch(evaluator.core.call("evaluate", evaluation.seed, weights, deadlines.part))

    def _needs_confirming(self, evaluation: _Evaluation, score: Score) -> bool:
        """Whether the score would count for being high. With no rival, any score becomes the best."""
        if evaluation.is_confirming or not self._plan.config.eval.confirm:
            return False
        best = self._tally.best
        return self._stop_met_by(score) is not None or (best is not None and _is_as_good(score, best))

    def _stop_met_by(self, score: Score) -> str | None:
        stop = self._plan.config.stop
        if stop.eval_return is not None and score.mean_return >= stop.eval_return:
            return "stop.eval_return"
        if stop.eval_metric is not None and score.metric is not None and score.metric >= stop.eval_metric:
            return "stop.eval_metric"
        return None

    def _judge(self, evaluation: _Evaluation, stats: CollectStats) -> None:
        if self._tally.best is None or _is_as_good(self._score(stats), self._tally.best):
            self._fetch_best(evaluation, stats)
        else:
            self._count(evaluation, stats)

    def look(self) -> None:
        """Call this at every turn."""
        if self._keep_best is not None:
            self._keep_best()

    def _fetch_best(self, evaluation: _Evaluation, stats: CollectStats) -> None:
        """A best score counts only once its agent is on disk."""
        copy = self._runtime.fetch(evaluation.weights)
        asked = clock.awake()

        def keep_best() -> None:
            if not copy.done() and clock.awake() < asked + self._plan.deadlines.base:
                return
            self._keep_best = None
            self.busy = False
            if copy.done() and copy.exception() is None:
                score = self._score(stats)
                self._checkpoints.save_best(
                    copy.result(), evaluation.steps, evaluation.updates, score, evaluation.seed
                )
                self._tally.best = score
                self._count(evaluation, stats)
            else:
                problem = "the driver waits for the weights of the best agent"
                self._watchdog.answered_in_vain("evaluator", asked, problem)

        self._keep_best = keep_best
        keep_best()

    def _count(self, evaluation: _Evaluation, stats: CollectStats) -> None:
        self._tally.evaluated(stats, evaluation.steps, evaluation.updates)
        self._watchdog.progressed("evaluator")
        self._due = self._after(evaluation.steps if self._plan.flow.collects else evaluation.updates)
        self._checkpoints.evaluated_updates = evaluation.updates
        self._checkpoints.eval_seed = evaluation.seed
        self.busy = False
        self.unreported = stats
        self.last = self._score(stats)

    def _score(self, stats: CollectStats) -> Score:
        return Score(stats.return_mean, stats.info_means.get(self._plan.config.eval.metric or ""))

    def _after(self, steps: int) -> float:
        every = self._plan.config.eval.every_steps
        return (steps // every + 1) * every if every else math.inf


def _is_as_good(score: Score, best: Score) -> bool:
    """The metric decides, and then the return. A score that has the metric beats one that lacks it."""
    ours, theirs = (-math.inf if metric is None else metric for metric in (score.metric, best.metric))
    if not math.isclose(ours, theirs, rel_tol=0, abs_tol=_TIE):
        return ours > theirs
    return score.mean_return >= best.mean_return - _TIE
