"""The sizes that follow a run's measured load: the number of workers, and the length of their requests."""

import math

from apex.config.schema import Config
from apex.metrics.counters import Counters
from apex.metrics.meter import Load, Meter
from apex.plan.plan import Counts
from apex.plan.sizes import WARMUP_SECONDS

_READING_SECONDS = 4.0
_BUSY = 0.8  # The share of its time from which a side counts as fully used.
_SPARE = 1.25  # Times the workers that would just keep the learner busy.
_MOST_GROWTH = 8  # Times as many, at once.
_CROWD = 32  # Workers, from which their calls could load the driver.
_CALLS_PER_SECOND = 100.0  # To all workers together. Each costs the driver about 3 ms.


class Sizing:
    """The clock has a say in these, so they stay as they are in local mode.

    Args:
        request_seconds: how long a request lasts in a small run.

    Attributes:
        least_request: the steps that keep a crowd's calls few enough.
    """

    def __init__(self, config: Config, counts: Counts, counters: Counters, request_seconds: float) -> None:
        self._warmup = config.replay.warmup
        self._ratio = config.flow.ratio
        self._most_workers = counts.workers
        self._counters = counters
        self._usual_seconds = request_seconds
        self._meter = Meter(counters)
        self._may_grow = counts.first_workers < counts.workers
        self._workers = 0
        self._is_training = False
        self.least_request = 0

    @property
    def extra_seconds(self) -> float:
        """By how much a crowd's requests outlast the usual ones."""
        return max(self._workers / _CALLS_PER_SECOND - self._usual_seconds, 0) if self._is_crowd else 0

    @property
    def request_seconds(self) -> float:
        return self._usual_seconds + self.extra_seconds

    def start(self) -> None:
        self._meter.restart()

    def keep_count(self) -> None:
        """The user has chosen one."""
        self._may_grow = False

    def look(self, running: int, started: int) -> int:
        """Return how many workers there should be."""
        if math.isinf(self._usual_seconds):
            return started
        warmup_left = max(self._warmup - self._counters.shards.live_stored, 0)
        is_training = bool(self._counters.updates) and not warmup_left
        if self._may_grow and (running, is_training) != (self._workers, self._is_training):
            self._meter.restart()  # A reading tells of one state of affairs.
        self._workers = running
        self._is_training = is_training
        load = self._meter.read(_READING_SECONDS + self.extra_seconds * self._may_grow)
        if load is None:
            return started
        if not self._is_crowd:
            self.least_request = 0
        elif (speed := self._possible_speed(load)) is not None:
            self.least_request = round(speed / _CALLS_PER_SECOND)
        if not self._may_grow or running < started:
            return started
        wanted = workers_for(load, running) if is_training else self._for_warmup(load, warmup_left)
        return min(wanted, _MOST_GROWTH * running, self._most_workers)

    @property
    def _is_crowd(self) -> bool:
        return self._workers >= _CROWD

    @property
    def _agents(self) -> float:
        """Their steps in one of the environment."""
        return max(self._counters.total("agent_steps_total"), 1) / max(self._counters.env_steps, 1)

    def _possible_speed(self, load: Load) -> float | None:
        """Steps a second, if the slower side never waited. The driver may be what limits them now."""
        ratio = self._ratio
        if not load.env_steps or (ratio and not load.steps_trained):
            return None
        workers = self._workers * load.env_steps / load.busy_workers
        if ratio is None:
            return workers
        return min(workers, load.steps_trained / load.busy_learner / ratio / self._agents)

    def _for_warmup(self, load: Load, steps_left: int) -> int:
        """The learner is idle by design, so only the time that is left tells how many are needed."""
        if not load.env_steps:
            return self._workers
        seconds = steps_left / self._agents / load.env_steps
        return max(int(self._workers * seconds / WARMUP_SECONDS), self._workers)


def workers_for(load: Load, workers: int) -> int:
    """More, if these are fully used and the learner is not. Never fewer: one that waits costs no CPU."""
    if load.busy_workers < _BUSY * workers or load.busy_learner > _BUSY:
        return workers
    return math.ceil(workers * _SPARE / max(load.busy_learner, _SPARE / _MOST_GROWTH))
