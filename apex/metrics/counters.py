"""Adds up the results of a run."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from actors.collect_stats import CollectStats
from actors.worker import CollectResult
from apex.config.schema import Config
from apex.metrics.cancelling import CancellingReturns
from apex.metrics.definitions import EPISODE_INFO, EVAL_COST, EVAL_INFO, series_name
from apex.metrics.findings import Findings
from apex.metrics.info_values import InfoValues
from apex.metrics.levels import RecentStats, flatten
from apex.metrics.limits import Limits
from apex.metrics.saved_counters import SavedCounters
from apex.metrics.shard_totals import ShardTotals, with_whole_counts
from apex.metrics.step_account import StepAccount
from apex.outcome import Score
from apex_plumbing import clock
from learner.execution import Execution
from learner.learner import Progress
from replay_service.data.roster import Roster
from replay_service.stats.series import MOST_AGENTS, Series, Stats, add_to

ROLES = ("worker", "shard", "learner", "evaluator")
_EPISODES = 100
_RATE_SECONDS = 5.0
_RATES = (
    "env_steps_total",
    "learner_updates_total",
    "actors_busy_seconds_total",
    "learner_busy_seconds_total",
    "learner_replay_wait_seconds_total",
)
_COUNTERS = (
    *_RATES,
    *("agent_steps_total", "episodes_total", "checkpoints_total", "learner_not_finite_total"),
    *("learner_steps_trained_total", "learner_steps_due_total", "episodes_rewarded_total"),
)


class Counters:
    """Counters grow by each result's amounts, so they never fall.

    Attributes:
        best: the score of the best agent.
        baselines: the mean return of each of `eval.baselines` that has been scored.
        rates: how much some counters grew per second, over the last few seconds.
        waiting_for: what holds the run up, if that is neither the workers nor the learner.
    """

    def __init__(
        self, config: Config, roster: Roster, capacities: Sequence[Sequence[int]], started: float
    ) -> None:
        self._flow = config.flow
        self._roster = roster
        self._envs = config.actors.envs
        self._capacities = capacities
        self._started = started
        self._first_step: float | None = None
        self._earlier_train_seconds = 0.0
        self.waiting_for: str | None = "starting"
        self.execution: Execution | None = None  # How the learner runs, once it has said so.
        self.has_trained = False  # Since the last resume.
        self.shards = ShardTotals(len(capacities))
        self._window = RecentStats(config.metrics.window)
        self.account = StepAccount(self.shards, roster.acting_at_once)
        self._stats: Stats = dict.fromkeys(map(Series, (*_COUNTERS, "actors_alive", "learners_alive")), 0)
        self._stats |= {Series("restarts_total", role=role): 0 for role in ROLES}
        self._returns: deque[float] = deque(maxlen=_EPISODES)
        self._lengths: deque[float] = deque(maxlen=_EPISODES)
        self._readings: deque[np.ndarray] = deque(maxlen=1000)
        self.rates = dict.fromkeys(_RATES, 0.0)
        self.info = InfoValues(config.info_keys, config.eval.metric)
        self.limits = Limits(config)
        self.cancelling = CancellingReturns(config, roster)
        self.findings = Findings(config, roster)
        self.best: Score | None = None
        self.baselines: dict[str, float] = {}

    @property
    def env_steps(self) -> int:
        return int(self._stats[Series("env_steps_total")])

    @property
    def updates(self) -> int:
        return int(self._stats[Series("learner_updates_total")])

    @property
    def schedule_steps(self) -> int:
        """The count that schedules and evaluations follow: environment steps, or updates if offline."""
        return int(getattr(self, self._flow.budget_key))

    @property
    def has_only_zero_returns(self) -> bool:
        """Training episodes have finished, and none of them has paid or cost anything."""
        episodes = self._stats[Series("episodes_total")]
        return episodes > 0 and self._stats[Series("episodes_rewarded_total")] == 0

    @property
    def best_return(self) -> float | None:
        return self.best.mean_return if self.best else None

    @property
    def seconds(self) -> float:
        return clock.now() - self._started

    @property
    def own_train_seconds(self) -> float:
        """The time since this process's first step, without the time before a resume."""
        return 0.0 if self._first_step is None else clock.now() - self._first_step

    @property
    def train_seconds(self) -> float:
        return self._earlier_train_seconds + self.own_train_seconds

    def start(self) -> None:
        if self._first_step is None:
            self._first_step = clock.now()
            self._measure_rates()

    def state(self) -> SavedCounters:
        series = list(self.stats().items())
        return SavedCounters(
            series=series,
            seconds=self.seconds,
            unstored=self.account.unstored,
            findings=self.findings.state(),
        )

    def restore(self, counters: SavedCounters, best: Score | None) -> None:
        """Restore a checkpoint's series, except those of the shards, which `restore_shards` restores."""
        saved = dict(counters.series)
        self._started -= counters.seconds
        self._earlier_train_seconds = saved[Series("train_seconds")]
        for series, value in with_whole_counts(saved).items():
            is_score = series.name.startswith("eval_") and best is not None
            if series.shard is None and (series.is_counter or is_score):
                self._stats[series] = value
        self.count("checkpoints_total")  # The saved count does not include the checkpoint that holds it.
        self.best = best
        if self._stats[Series("learner_updates_total")]:
            self.limits.resumed()

    def restore_shards(self, counters: SavedCounters) -> None:
        """Call this once the shards have reported what came back of the checkpoint's replay."""
        self.shards.resume({series: value for series, value in counters.series if series.shard is not None})
        self.account.resume(counters.unstored)

    def total(self, name: str) -> float:
        return self._stats[Series(name)]

    def set(self, name: str, value: float) -> None:
        self._stats[Series(name)] = value

    def count(self, name: str, amount: float = 1, role: str | None = None) -> None:
        self._stats[Series(name, role=role)] += amount

    def add(self, name: str, amount: float) -> None:
        """As `count`, for a counter that only some runs have."""
        add_to(self._stats, {Series(name): amount})

    def collected(self, result: CollectResult, version: int, due: int) -> None:
        stats = result.collected
        self.count("env_steps_total", stats.n_steps)
        self.count("agent_steps_total", stats.n_agent_steps)
        self.count("learner_steps_due_total", due)
        self.count("episodes_total", stats.n_episodes)
        self.count("episodes_rewarded_total", _rewarded_episodes(stats))
        self.count("actors_busy_seconds_total", stats.seconds)
        self._returns += stats.returns[-_EPISODES:].tolist()
        self._lengths += stats.lengths[-_EPISODES:].tolist()
        self.info.trained_on(stats)
        self.limits.trained_on(stats, self._envs * max(self.total("actors_alive"), 1))
        self.cancelling.trained_on(stats)
        self.set("actors_policy_lag", self.updates - version)
        for (policy, name), mean in result.notes.items():
            self._stats[Series(series_name("actors_", name), policy)] = mean

    def trained(self, progress: Progress) -> None:
        self.execution = progress.execution
        self.has_trained |= progress.updates > 0
        self.count("learner_updates_total", progress.updates)
        self.count("learner_steps_trained_total", progress.steps.total())
        self.count("learner_busy_seconds_total", progress.seconds)
        self.count("learner_replay_wait_seconds_total", progress.waiting_seconds)
        add_to(self._stats, progress.stats)
        self._window.add(progress.stats)
        for policy, metrics in progress.metrics.items():
            self._stats |= {
                Series(series_name("learner_", name), policy): value for name, value in metrics.items()
            }
        for policy, steps in progress.dropped.items():
            add_to(self._stats, {Series("learner_steps_dropped_total", policy): steps})

    def evaluated(self, stats: CollectStats, env_steps: int, updates: int) -> None:
        self.info.evaluated(stats)
        self.findings.sampler.evaluated(stats)
        self._stats = {key: value for key, value in self._stats.items() if not key.name.startswith(EVAL_INFO)}
        for key, mean in stats.info_means.items():
            self.set(series_name(EVAL_INFO, key), mean)
        for key, mean in stats.cost_means.items():
            self.set(series_name(EVAL_COST, key), mean)
        self.set("eval_return", stats.return_mean)
        self.set("eval_return_std", stats.return_std)
        self.set("eval_env_steps", env_steps)
        self.set("eval_updates", updates)
        means = stats.agent_return_means
        for policy, agents in self._roster.agents.items():
            shown = [agent for agent in agents[:MOST_AGENTS] if agent in means]
            self._stats |= {Series("eval_agent_return", policy, agent): means[agent] for agent in shown}

    def stats(self) -> Stats:
        self._measure_rates()
        self.set("train_seconds", self.train_seconds)
        self.set("env_steps_per_second", self.rates["env_steps_total"])
        self.set("learner_updates_per_second", self.rates["learner_updates_total"])
        if self._returns:
            self.set("episode_return", float(np.mean(self._returns)))
            self.set("episode_length", float(np.mean(self._lengths)))
        for key, mean in self.info.means().items():
            self.set(series_name(EPISODE_INFO, key), mean)
        for name, value in (gauges := self.limits.gauges()).items():
            self.set(name, value)
        if self.best and gauges:
            self.set("eval_best_excess", self.best.excess)
        if self.best:
            self.set("eval_best_return", self.best.mean_return)
        if self.best and self.best.metric is not None:
            self.set("eval_best_metric", self.best.metric)
        if due := self._stats[Series("learner_steps_due_total")]:
            self.set("learner_samples_per_insert", self._stats[Series("learner_steps_trained_total")] / due)
        if target := self._flow.ratio:
            self.set("learner_samples_per_insert_target", target)
        capacities = enumerate(self._capacities)
        held = {Series("replay_capacity_steps", shard=str(shard)): sum(sizes) for shard, sizes in capacities}
        return self._stats | held | self.shards.stats()

    def values(self, stats: Stats) -> dict[str, float]:
        return flatten(stats, self._window.grown(), detailed=len(self._roster.names) > 1)

    def _measure_rates(self) -> None:
        if self._first_step is None:
            return
        now = np.array([self.train_seconds, *(self._stats[Series(name)] for name in _RATES)])
        while len(self._readings) > 1 and now[0] - self._readings[1][0] >= _RATE_SECONDS:
            self._readings.popleft()
        self._readings.append(now)
        seconds, *grown = (now - self._readings[0]).tolist()
        if seconds > 0:
            self.rates = {name: amount / seconds for name, amount in zip(_RATES, grown, strict=True)}


def _rewarded_episodes(stats: CollectStats) -> int:
    """Count by each agent's own return, since the returns of a game may add up to zero."""
    by_agent = np.nan_to_num(np.stack(list(stats.agent_returns.values())))
    return int(np.count_nonzero(by_agent.any(axis=0)))
