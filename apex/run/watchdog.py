"""Ends a run that makes no progress although nobody has died or fallen silent."""

from collections import defaultdict
from typing import NoReturn

from actors.worker import CollectResult
from apex.config.schema import FaultSettings
from apex.metrics.shard_totals import ShardTotals
from apex.outcome import RunError
from apex.runtime.calls import Process
from apex_plumbing import clock
from learner.learner import Progress

_IDLE = "nobody"
_USUAL_RESTARTS = FaultSettings().restarts


class Watchdog:
    """Counts the time that a run wastes: on calls that answer with nothing done, or with no call open.

    A call that is merely slow wastes none, since it has a deadline of its own. Each role has its own
    count, so workers that go on collecting cannot hide a learner that gets no batch.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._wasted: defaultdict[str, float] = defaultdict(float)  # Seconds since its last progress.
        self._counted: dict[str, float] = {}  # Until when.
        self._problems: dict[str, str] = {}

    def wasted(self, role: str) -> float:
        return self._wasted[role]

    def progressed(self, role: str) -> None:
        self._wasted[role] = self._wasted[_IDLE] = 0.0
        self._counted[role] = clock.awake()

    def collected(self, worker: Process, result: CollectResult, asked: float) -> None:
        is_only_silence = result.outside is not None and not result.unanswered  # That is no hang.
        if result.collected.n_steps or result.inserted.total() or is_only_silence:
            self.progressed("worker")
        else:
            shards = " and ".join(f"shard {index}" for index in result.unanswered)
            self._waste("worker", asked, f"{worker} waits for {shards} to take its steps")

    def trained(self, progress: Progress, wanted: int, asked: float, shards: ShardTotals) -> None:
        if progress.updates:
            self.progressed("learner")
        elif wanted:
            problem = f"the learner waits for a batch from the shards, which hold {shards.stored:,} steps"
            self._waste("learner", asked, problem)

    def lost(self, process: Process) -> None:
        """However high `faults.restarts` is, replacements that only fail are no progress."""
        if process.role == "shard":  # Whoever was held up by it has a new chance.
            self._start_anew()
        if process.failures >= _USUAL_RESTARTS:
            since = self._counted.get(process.role, process.since)
            self._waste(process.role, since, f"{process} has failed {process.failures + 1} times in a row")

    def look(self, is_under_way: bool) -> bool:
        """Whether the run is stuck. `is_under_way` says whether it awaits anything that has a deadline."""
        if is_under_way:
            self._counted[_IDLE] = clock.awake()
        else:
            self._waste(_IDLE, self._counted.get(_IDLE, clock.awake()), "")
        return any(seconds > self._limit for seconds in self._wasted.values())

    def give_up(self, who_waits: str) -> NoReturn:
        """End a stuck run. `who_waits` is the cause, if that is no single role's."""
        role = next(role for role, seconds in self._wasted.items() if seconds > self._limit)
        self._start_anew()  # The last save must get its turns.
        problem = self._problems[role] or who_waits
        raise RunError(f"no progress in {self._limit:.3g} s (faults.deadline_seconds): {problem}")

    def _waste(self, role: str, since: float, problem: str) -> None:
        now = clock.awake()
        self._wasted[role] += now - max(since, self._counted.get(role, since))
        self._counted[role] = now
        self._problems[role] = problem

    def _start_anew(self) -> None:
        for role in list(self._wasted):
            self.progressed(role)
