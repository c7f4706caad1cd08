"""Evaluates the newest weights at the set cadence, one evaluation at a time, and keeps the best."""

import math
from typing import Any

from actors.collect_stats import CollectStats
from apex.metrics.tally import Tally
from apex.run.calls import SLOW
from apex.run.checkpoints import Checkpoints
from apex.run.fleet import Fleet
from apex.run.plan import Plan
from apex.run.runtime import Runtime
from replay_service.messages import Lost

_TIE = 1e-9  # Zero-sum self-play scores zero, give or take rounding, and its latest agent is its best.


class Evaluations:
    """`is_new` is set when a result has come; whoever reports it clears it."""

    def __init__(
        self, plan: Plan, runtime: Runtime, fleet: Fleet, tally: Tally, checkpoints: Checkpoints
    ) -> None:
        self._plan, self._runtime, self._fleet = plan, runtime, fleet
        self._tally, self._checkpoints = tally, checkpoints
        self.busy = self.is_new = False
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
        steps, updates = self._tally.env_steps, self._tally.updates

        def evaluated(stats: CollectStats | None) -> None:
            self.busy = False
            if stats is None:
                return
            if self._tally.best_return is None or stats.return_mean >= self._tally.best_return - _TIE:
                try:
                    self._checkpoints.save_best(
                        self._runtime.fetch(weights), steps, updates, stats.return_mean
                    )
                except Lost:
                    return
            self._tally.evaluated(stats, steps)
            self._due, self._checkpoints.evaluated_updates, self.is_new = self._after(steps), updates, True

        self.busy = True
        call = evaluators[0].core.call("evaluate", self._plan.seed("eval", updates), weights)
        self._fleet.calls.watch(evaluators[0], call, evaluated, self._patience())

    def _patience(self) -> float:
        """In deadlines. Slow is not hung, so this allows the longest episodes at the workers' pace."""
        config = self._plan.config
        longest = config.eval.episodes * config.eval.max_steps * self._tally.seconds_per_step
        return SLOW + 2 * longest / config.faults.deadline_seconds

    def _after(self, steps: int) -> float:
        every = self._plan.config.eval.every_steps
        return (steps // every + 1) * every if every else math.inf
