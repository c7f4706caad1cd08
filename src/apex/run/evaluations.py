"""Evaluates the newest weights at the set cadence, one evaluation at a time, and keeps the best."""

import math
from collections.abc import Callable
from typing import Any

from actors.collect_stats import CollectStats
from apex.checkpoint.checkpoints import Checkpoints
from apex.metrics.tally import Tally
from apex.plan.plan import Plan
from apex.run.watchdog import Watchdog
from apex.runtime.fleet import Fleet
from apex.runtime.interface import Runtime
from apex_plumbing import clock

_TIE = 1e-9  # Zero-sum self-play scores zero, give or take rounding, and its latest agent is its best.


class Evaluations:
    """`is_new` is set when a result has come; whoever reports it clears it."""

    def __init__(
        self,
        plan: Plan,
        runtime: Runtime,
        fleet: Fleet,
        tally: Tally,
        checkpoints: Checkpoints,
        watchdog: Watchdog,
    ) -> None:
        self._plan = plan
        self._runtime = runtime
        self._fleet = fleet
        self._tally = tally
        self._checkpoints = checkpoints
        self._watchdog = watchdog
        self.busy = self.is_new = False
        self._keep_best: Callable[[], None] | None = None  # While a new best agent is on its way here.
        self._due = self._after(tally.env_steps)

    @property
    def is_behind(self) -> bool:
        """Whether the newest weights have no score yet."""
        is_scored = (
            self._tally.best_return is not None and self._tally.updates <= self._checkpoints.evaluated_updates
        )
        return bool(self._plan.config.eval.episodes) and not is_scored

    def start_if_due(self, weights: Any) -> None:
        if self._tally.env_steps >= self._due and self._tally.updates > self._checkpoints.evaluated_updates:
            self.start(weights)

    def start(self, weights: Any) -> None:
        if self.busy or weights is None or not (evaluators := self._fleet.ready("evaluator")):
            return
        steps = self._tally.env_steps
        updates = self._tally.updates

        def evaluated(stats: CollectStats | None) -> None:
            if stats is None:
                self.busy = False
            elif self._tally.best_return is None or stats.return_mean >= self._tally.best_return - _TIE:
                self._fetch_best(weights, stats, steps, updates)
            else:
                self._count(stats, steps, updates)

        self.busy = True
        call = evaluators[0].core.call("evaluate", self._plan.seed("eval", updates), weights)
        seconds = self._plan.deadlines.evaluation(self._tally.seconds_per_step)
        self._fleet.calls.watch(evaluators[0], call, evaluated, seconds)

    def look(self) -> None:
        """Call this at every turn."""
        if self._keep_best is not None:
            self._keep_best()

    def _fetch_best(self, weights: Any, stats: CollectStats, steps: int, updates: int) -> None:
        """A best score counts only once its agent is on disk."""
        copy = self._runtime.fetch(weights)
        asked = clock.awake()

        def keep_best() -> None:
            if not copy.done() and clock.awake() < asked + self._plan.deadlines.base:
                return
            self._keep_best = None
            self.busy = False
            if copy.done() and copy.exception() is None:
                self._checkpoints.save_best(copy.result(), steps, updates, stats.return_mean)
                self._count(stats, steps, updates)
            else:
                problem = "the driver waits for the weights of the best agent"
                self._watchdog.answered_in_vain("evaluator", asked, problem)

        self._keep_best = keep_best
        keep_best()

    def _count(self, stats: CollectStats, steps: int, updates: int) -> None:
        self._tally.evaluated(stats, steps)
        self._watchdog.progressed("evaluator")
        self._due = self._after(steps)
        self._checkpoints.evaluated_updates = updates
        self.busy = False
        self.is_new = True

    def _after(self, steps: int) -> float:
        every = self._plan.config.eval.every_steps
        return (steps // every + 1) * every if every else math.inf
