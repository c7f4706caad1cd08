"""Evaluates a snapshot of the learner at the set cadence, one evaluation at a time."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

from actors.collect_stats import CollectStats
from apex.checkpoint.best import BestAgent
from apex.checkpoint.manifest import SavedEvaluations, SavedPlay
from apex.config.schema import Config
from apex.metrics.counters import Counters
from apex.outcome import Score, excess_over
from apex.plan.deadlines import Deadlines
from apex.run.snapshots import Snapshot, Snapshots
from apex.runtime.calls import CallSequence, Process
from apex.runtime.fleet import Fleet
from apex_plumbing.seeds import derive_seed


class _Play(NamedTuple):
    """One set of episodes, played by the weights of `snapshot`. One that confirms has the `first` result."""

    evaluator: Process
    snapshot: Snapshot
    seed: int
    first: CollectStats | None = None


class Unfinished(NamedTuple):
    """The evaluator needs another call: to play on, or to confirm the high result that it has `played`."""

    play: _Play
    played: CollectStats | None


class Evaluated(NamedTuple):
    """An evaluation's result. If it `is_best`, it counts only once its agent is on disk.

    `first` is the result before any confirmation.
    """

    snapshot: Snapshot
    seed: int
    stats: CollectStats
    score: Score
    is_best: bool
    first: CollectStats


class Evaluations:
    """Each has a report of its own, so the next one waits for that.

    A result that needs confirming is dropped, and a second play of the same weights takes its place.

    Args:
        episodes: the digest of the episodes of `eval.seed`.
        players: gives the workers whose simulators can play an evaluation, in a run with no evaluator.

    Attributes:
        busy: from an evaluation's start until it is counted or given up.
        unreported: a result that has been counted. Whoever reports it clears this.
        stop_reason: the stop condition that a score has met.
    """

    def __init__(
        self,
        config: Config,
        episodes: str,
        deadlines: Deadlines,
        fleet: Fleet,
        counters: Counters,
        snapshots: Snapshots,
        players: Callable[[], list[Process]] | None = None,
    ) -> None:
        self._config = config
        self._episodes = episodes
        self._deadlines = deadlines
        self._fleet = fleet
        self._counters = counters
        self._snapshots = snapshots
        self._players = players
        self._was_left_unplayed = False
        self._postponed: Unfinished | None = None
        self.busy = False
        self.unreported: CollectStats | None = None
        self.stop_reason: str | None = None
        self._last = SavedEvaluations()
        self._due = self._after(0)

    def state(self) -> SavedEvaluations:
        return self._last

    def restore(self, saved: SavedEvaluations, best: BestAgent | None) -> None:
        """The best score ends the run only if the restored agent has come as far as the best one."""
        self._last = saved
        self._due = self._after(self._counters.schedule_steps)
        if best is not None and best.updates <= self._counters.updates:
            self.stop_reason = self._stop_met_by(best.score)

    @property
    def is_behind(self) -> bool:
        """Whether the newest weights have no score yet."""
        is_scored = self._counters.best is not None and self._counters.updates <= self._last.updates
        return bool(self._config.eval.episodes) and not is_scored

    @property
    def lacks_players(self) -> bool:
        """Whether it needs simulators, and has none, or they have left the last evaluation unplayed."""
        return (
            self._players is not None and not self.busy and (self._was_left_unplayed or not self._players())
        )

    def start_if_due(self) -> None:
        if self._counters.schedule_steps >= self._due and self._counters.updates > self._last.updates:
            self.start()

    def start(self) -> None:
        evaluators = self._players() if self._players else self._fleet.ready("evaluator")
        if evaluators and not self.busy and not self.unreported:
            self._was_left_unplayed = False
            self.busy = True
            self._fleet.calls.run(self._start(evaluators[0]))

    def go_on(self, unfinished: Unfinished) -> None:
        """Simulators play by themselves, so they are asked again at the next turn, and the run goes on."""
        if self._players is None:
            self._call_again(unfinished)
        else:
            self._postponed = unfinished

    def look(self) -> None:
        postponed, self._postponed = self._postponed, None
        if postponed and postponed.play.evaluator.state == "ready":
            self._call_again(postponed)
        elif postponed:
            self.give_up()

    def _call_again(self, unfinished: Unfinished) -> None:
        play, played = unfinished
        core = play.evaluator.core
        if played is not None:
            seed = derive_seed(self._config.seed, "confirm", play.snapshot.updates)
            confirming = play._replace(seed=seed, first=played)
            self._watch(confirming, core.call("evaluate", seed, None, self._deadlines.part))
        else:
            self._watch(play, core.call("go_on", self._deadlines.part))

    def give_up(self) -> None:
        self.busy = False

    def count(self, result: Evaluated) -> None:
        snapshot = result.snapshot
        if result.is_best:
            self._counters.best = result.score
        self._counters.evaluated(result.stats, snapshot.env_steps, snapshot.updates)
        self._due = self._after(getattr(snapshot, self._config.budget_key))
        shared = best_shared = None
        if self._config.eval.seed is not None:
            self._counters.set("eval_shared_return", result.first.return_mean)
            shared = SavedPlay.of(result.first, self._episodes)
            best_shared = self._score(result.first) if result.is_best else self._last.best_shared
        self._last = SavedEvaluations(
            updates=snapshot.updates, seed=result.seed, shared=shared, best_shared=best_shared
        )
        self.stop_reason = self.stop_reason or self._stop_met_by(result.score)
        self.unreported = result.stats
        self.busy = False

    def _start(self, evaluator: Process) -> CallSequence[None]:
        snapshot = yield from self._snapshots.take()
        if snapshot is None or evaluator.state != "ready":
            self.give_up()
            return
        if self._config.eval.seed is None:
            seed = derive_seed(self._config.seed, "eval", snapshot.updates)
        else:
            seed = derive_seed(self._config.eval.seed, "eval")
        call = evaluator.core.call("evaluate", seed, snapshot.weights, self._deadlines.part)
        self._watch(_Play(evaluator, snapshot, seed), call)

    def _watch(self, play: _Play, call: Future[Any]) -> None:
        def answered(stats: CollectStats | None) -> Evaluated | Unfinished | None:
            if stats is None and play.evaluator.state != "ready":
                self.give_up()
                return None
            if stats is None:
                return Unfinished(play, played=None)
            if not stats.n_episodes:
                self._was_left_unplayed = True
                self.give_up()
                return None
            self._counters.limits.evaluated(stats)
            score = self._score(stats)
            if self._needs_confirming(play, score):
                return Unfinished(play, played=stats)
            is_best = self._counters.best is None or score.is_as_good_as(self._counters.best)
            return Evaluated(play.snapshot, play.seed, stats, score, is_best, play.first or stats)

        self._fleet.calls.watch(play.evaluator, call, answered, self._deadlines.evaluation)

    def _score(self, stats: CollectStats) -> Score:
        metric = stats.info_means.get(self._config.eval.metric or "")
        return Score(stats.return_mean, metric, excess_over(self._config.constraints, stats.cost_means))

    def _needs_confirming(self, play: _Play, score: Score) -> bool:
        """Whether the score would count for being high. With no rival, any score becomes the best."""
        if play.first is not None or not self._config.eval.confirm:
            return False
        rivals = [self._counters.best] if self._counters.best else []
        if rivals and self._last.best_shared:
            # The shared episodes may be harder than most, and would then never match a confirmed score.
            rivals.append(Score(*self._last.best_shared))
        return self._stop_met_by(score) is not None or any(map(score.is_as_good_as, rivals))

    def _stop_met_by(self, score: Score) -> str | None:
        stop = self._config.stop
        if score.excess:
            return None
        if stop.eval_return is not None and score.mean_return >= stop.eval_return:
            return "stop.eval_return"
        if stop.eval_metric is not None and score.metric is not None and score.metric >= stop.eval_metric:
            return "stop.eval_metric"
        return None

    def _after(self, steps: int) -> float:
        every = self._config.eval.every_steps
        return (steps // every + 1) * every if every else math.inf
