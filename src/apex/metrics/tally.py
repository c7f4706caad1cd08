"""Adds up the receipts of a run."""

import time
from collections import deque

import numpy as np

from actors.collect_stats import CollectStats
from actors.worker import Receipt
from apex.metrics.definitions import Reading, series_name
from apex.run.plan import Plan
from learner.learner import Progress
from replay_service.messages import Stats
from replay_service.spec import DEFAULT_POLICY

_EPISODES = 100
_RATE_SECONDS = 5.0


class Tally:
    """Counters grow by each receipt's amounts, so they never fall."""

    def __init__(self, plan: Plan, started: float) -> None:
        self._plan, self._started = plan, started
        self._first_step: float | None = None
        self.phase = "starting"
        self.env_steps = self.updates = self.workers_alive = 0
        self.best_return: float | None = None
        self.shards: dict[int, Stats] = {}
        self._episodes = self._trained = 0
        self._collecting = self._training = self._waiting = 0.0  # Seconds.
        self._returns: deque[float] = deque(maxlen=_EPISODES)
        self._lengths: deque[float] = deque(maxlen=_EPISODES)
        self._gauges: dict[str, float] = {}
        self._marks: deque[np.ndarray] = deque([np.zeros(6)], maxlen=1000)
        self._rates = np.zeros(5)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def train_seconds(self) -> float:
        return 0.0 if self._first_step is None else time.monotonic() - self._first_step

    def start(self) -> None:
        if self._first_step is None:
            self._first_step, self.phase = time.monotonic(), "training"

    def collected(self, receipt: Receipt, version: int) -> None:
        stats = receipt.collected
        self.env_steps += stats.n_steps
        self._episodes += stats.n_episodes
        self._collecting += stats.seconds
        self._returns += stats.returns[-_EPISODES:].tolist()
        self._lengths += stats.lengths[-_EPISODES:].tolist()
        self._gauges["apex_actors_policy_lag"] = self.updates - version
        self._gauges |= {series_name("apex_actors_", name): mean for name, mean in receipt.notes.items()}

    def trained(self, progress: Progress) -> None:
        self.updates += progress.updates
        self._trained += progress.steps
        self._training += progress.seconds
        self._waiting += progress.waiting_seconds
        self._gauges |= {series_name("apex_learner_", name): mean for name, mean in progress.metrics.items()}

    def evaluated(self, stats: CollectStats, env_steps: int) -> None:
        self.best_return = (
            stats.return_mean if self.best_return is None else max(self.best_return, stats.return_mean)
        )
        self._gauges |= {
            "apex_eval_return": stats.return_mean,
            "apex_eval_return_std": stats.return_std,
            "apex_eval_env_steps": env_steps,
            "apex_eval_best_return": self.best_return,
        }

    def readings(self) -> list[Reading]:
        self._measure_rates()
        values = self._gauges | {
            "apex_env_steps_total": self.env_steps,
            "apex_env_steps_per_second": float(self._rates[0]),
            "apex_episodes_total": self._episodes,
            "apex_train_seconds": self.train_seconds,
            "apex_actors_alive": self.workers_alive,
            "apex_actors_busy_seconds_total": self._collecting,
            "apex_learner_updates_total": self.updates,
            "apex_learner_updates_per_second": float(self._rates[1]),
            "apex_learner_steps_trained_total": self._trained,
            "apex_learner_busy_seconds_total": self._training,
            "apex_learner_replay_wait_seconds_total": self._waiting,
        }
        if self._returns:
            values["apex_episode_return"] = float(np.mean(self._returns))
            values["apex_episode_length"] = float(np.mean(self._lengths))
        if (paced := self.env_steps - self._plan.config.replay.warmup) > 0:
            values["apex_learner_samples_per_insert"] = self._trained / paced
        readings = [Reading(name, value) for name, value in sorted(values.items())]
        readings += [
            Reading("apex_restarts_total", 0, {"role": role}) for role in ("worker", "shard", "learner")
        ]
        for shard, stats in sorted(self.shards.items()):
            labels = {"shard": str(shard), "policy": DEFAULT_POLICY}
            readings += [
                Reading(f"apex_replay_{name}_total", value, labels) for name, value in stats.counters.items()
            ]
            readings += [
                Reading(f"apex_replay_{name}", value, labels) for name, value in stats.gauges.items()
            ]
        return readings

    def bottleneck(self) -> str:
        """What the run waits for, and the key that relieves it."""
        config = self._plan.config
        if self.phase != "training":
            return self.phase
        if not self.updates:
            stored = sum(stats.counters["steps_added"] for stats in self.shards.values())
            if stored >= config.replay.warmup:
                return "waiting for the first updates"
            return f"waiting for workers to fill replay.warmup ({stored:,} of {config.replay.warmup:,} steps)"
        collecting, training, waiting = self._rates[2:]
        collecting /= self._plan.workers
        if waiting > 0.3 * training > 0.3 * collecting:
            return f"replay ({waiting / training:.0%} of the learner's time): raise replay.shards"
        if config.replay.samples_per_insert is None:
            return "neither side waits for the other, since replay.samples_per_insert is null"
        busy = f"learner {min(training, 1):.0%} busy, workers {min(collecting, 1):.0%}"
        if collecting > training:
            return f"workers ({busy}): raise actors.count or actors.envs"
        return f"learner ({busy}): lower replay.samples_per_insert"

    def _measure_rates(self) -> None:
        now = np.array(
            [
                self.train_seconds,
                self.env_steps,
                self.updates,
                self._collecting,
                self._training,
                self._waiting,
            ]
        )
        while len(self._marks) > 1 and now[0] - self._marks[1][0] >= _RATE_SECONDS:
            self._marks.popleft()
        change = now - self._marks[0]
        self._marks.append(now)
        if change[0] > 0:
            self._rates = change[1:] / change[0]
