"""Ends a run that makes no progress although nobody has died or fallen silent."""

from collections import defaultdict
from collections.abc import Callable

from apex.config.schema import FaultSettings
from apex.outcome import RunError
from apex.runtime.calls import Process
from apex_plumbing import clock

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

    def answered_in_vain(self, role: str, asked: float, problem: str) -> None:
        """`asked` is when the call was made, and `problem` says who waits for what."""
        now = clock.awake()
        self._wasted[role] += now - max(asked, self._counted.get(role, asked))
        self._counted[role] = now
        self._problems[role] = problem

    def lost(self, process: Process) -> None:
        """However high `faults.restarts` is, replacements that only fail are no progress."""
        if process.failures >= _USUAL_RESTARTS:
            since = self._counted.get(process.role, process.since)
            self.answered_in_vain(
                process.role, since, f"{process} has failed {process.failures + 1} times in a row"
            )

    def start_anew(self) -> None:
        """A shard was given up, so whoever was held up by it has a new chance."""
        for role in list(self._wasted):
            self.progressed(role)

    def look(self, is_under_way: bool, waiting: Callable[[], str]) -> None:
        """Call this at every turn. `is_under_way` says whether the run awaits anything with a deadline."""
        if is_under_way:
            self._counted[_IDLE] = clock.awake()
        else:
            self.answered_in_vain(_IDLE, self._counted.get(_IDLE, clock.awake()), "")
        for role, seconds in self._wasted.items():
            if seconds > self._limit:
                self.start_anew()  # The last save must get its turns.
                problem = waiting() if role == _IDLE else self._problems[role]
                raise RunError(f"no progress in {self._limit:.3g} s (faults.deadline_seconds): {problem}")
