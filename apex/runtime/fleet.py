"""Keeps a run's processes running: starts them, replaces those that fail, and changes their number."""

import math
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

from actors.env_calls import EnvCallError
from actors.evaluator import Evaluator
from actors.worker import Worker
from apex.config.schema import Config
from apex.outcome import RunError
from apex.plan.deadlines import Deadlines
from apex.plan.machine import Capacity
from apex.plan.plan import CoreSpecs
from apex.runtime.calls import Calls, Process
from apex.runtime.interface import Core, Runtime
from apex_plumbing import clock
from apex_plumbing.links import Lost
from apex_plumbing.sections import ConfigError
from learner.learner import Learner
from learner.sharing.group import Membership
from learner.trainer import TrainingState
from replay_service.storage.shard import Shard

_RECOVERY_SECONDS = 15.0  # A replacement that works for this long ends its row of failures.
_ROOM_SECONDS = 5.0  # A process that has not started by then is taken to have no room.


class Placed(NamedTuple):
    """A process has a place to run, as has the rest of its team. Next comes `Fleet.build`."""

    process: Process


class Ready(NamedTuple):
    """A process is built, and takes calls."""

    process: Process


class Gone(NamedTuple):
    """A process has failed.

    Attributes:
        notice: a line for the user, if the fault is a new one and the process is being replaced.
        error: what the run must end with, if it cannot go on.
    """

    process: Process
    notice: str | None = None
    error: Exception | None = None


class Fleet:
    """Every role's processes, by index.

    The learners are a team: they are built together once all have a place, become ready together, and
    are replaced together. Any other process is a team of its own. A team gives one event.

    Attributes:
        replacing: whether a process that fails gets a new one in its place. The loop turns this off once the
            run is ending.
        has_diverged: the learner met a number that is not finite, so its last snapshots may be far gone too.
    """

    def __init__(
        self,
        config: Config,
        cores: CoreSpecs,
        deadlines: Deadlines,
        cluster: Capacity | None,
        runtime: Runtime,
    ) -> None:
        self._most_restarts = config.faults.restarts
        self._env_id = config.env.id
        self._cores = cores
        self._deadlines = deadlines
        self._cluster = cluster
        self._runtime = runtime
        self.calls = Calls(deadlines, self._failed)
        self._started = Counter[str]()  # By role.
        self.replacing = True
        self.has_diverged = False
        self._processes: dict[str, dict[int, Process]] = {
            role: {} for role in ("shard", "learner", "worker", "evaluator")
        }
        self._retiring: list[Process] = []
        self._handles: list[Core] = []  # A new shard's is handed out only once it is built.

    def state(self) -> dict[str, int]:
        """How many processes of each role the run has started. Seeds and episode ids go on from there."""
        return dict(self._started)

    def restore(self, started: Mapping[str, int]) -> None:
        self._started = Counter(started)

    def start(self, learners: int, workers: int) -> None:
        counts = (len(self._cores.shards), learners, workers, int(self._cores.evaluator is not None))
        for role, count in zip(self._processes, counts, strict=True):
            for index in range(count):
                self._spawn(role, index)
        self._handles = [process.core for process in self.all("shard")]

    def build(
        self,
        process: Process,
        learner_state: Mapping[str, TrainingState] | None,
        last_chunks: Mapping[int, int],
    ) -> None:
        """Make the cores of a team that has been placed. The arguments are a learner's, and a shard's."""
        makers = self._makers(process, learner_state, last_chunks)
        for member, make in zip(self._team(process), makers, strict=True):
            _become(member, "building")
            seconds = self._deadlines.build(member.role)
            self.calls.watch(member, member.core.build(make), partial(self._built, member), seconds)

    def all(self, role: str) -> list[Process]:
        return [process for _, process in sorted(self._processes[role].items())]

    def ready(self, role: str) -> list[Process]:
        return [process for process in self.all(role) if process.state == "ready"]

    def has_ready(self, role: str) -> bool:
        return any(process.state == "ready" for process in self._processes[role].values())

    def scale(self, count: int) -> list[Process]:
        """Start workers until there are `count`, or return those that are too many, to be retired."""
        workers = self._processes["worker"]
        for index in range(len(workers), count):
            self._spawn("worker", index)
        leaving = [workers.pop(index) for index in range(count, len(workers))]
        for process in leaving:
            if process.state == "ready":
                _become(process, "retiring")
                self._retiring.append(process)
            else:
                self.retire(process)
        return leaving

    def retire(self, process: Process) -> None:
        if process.state != "gone":
            self._runtime.end(process.core, gently=process.state == "retiring")
            _become(process, "gone")
            self.calls.abandon(process)

    def is_anyone_coming(self) -> bool:
        """Whether the run awaits a process, which then has a deadline."""
        return any(
            self.waited_for_room(role) is not None
            or any(process.state == "building" for process in processes.values())
            for role, processes in self._processes.items()
        )

    def waited_for_room(self, role: str) -> float | None:
        """For how long a process of this role has had no place. One worker is all that a run needs."""
        processes = self._processes[role].values()
        waits = [clock.awake() - process.since for process in processes if process.state == "placing"]
        if role == "worker":
            return min(waits) if waits and len(waits) == len(processes) else None
        return max(waits, default=None)

    def look_for_room(self) -> str | None:
        """Say what Ray has no room for. The run fails if it cannot go on without that for too long."""
        cluster = self._cluster
        is_autoscaled = bool(cluster and cluster.autoscaled)
        limit = self._deadlines.room(is_autoscaled)
        found = []
        for role in self._processes:
            gpu = " with a GPU" if role == "learner" and self._runtime.reserves_gpu else ""
            if (self.waited_for_room(role) or 0) > limit:
                advice = ": every GPU is taken; end the run that has one, or set learner.device=cpu"
                raise RunError(
                    f"Ray found no room for {'an' if role == 'evaluator' else 'a'} {role}{gpu} "
                    f"in {limit:.3g} s (faults.deadline_seconds){advice if gpu else ''}"
                )
            late = [
                process
                for process in self.all(role)
                if process.state == "placing"
                and not process.is_ahead
                and clock.awake() - process.since > min(_ROOM_SECONDS, limit / 2)
            ]
            for process in late:
                if self._runtime.is_misplaced(process.core):
                    self._place_again(process)
            if cluster and late:
                found.append(f"{len(late)} {role}{'s' * (len(late) > 1)}{gpu}")
        who = "the autoscaler to make" if is_autoscaled else "a node with"
        return f"waiting for {who} room for {' and '.join(found)}" if found else None

    def _place_again(self, process: Process) -> None:
        since = process.since
        self.retire(process)
        self._spawn(process.role, process.index, process.failures)
        self._processes[process.role][process.index].since = since

    def _spawn(self, role: str, index: int, failures: int = 0) -> None:
        process = Process(role, index, self._runtime.spawn(role, index), failures, since=clock.awake())
        self._processes[role][index] = process
        process.serial = self._started[role]
        self._started[role] += 1
        placing = process.core.placed()
        self.calls.watch(process, placing, lambda _: self._placed(process), math.inf)  # See `look_for_room`.

    def _placed(self, process: Process) -> Placed | None:
        if process.state != "placing" or not _is_last_of(self._team(process), process):
            return None
        return Placed(process)

    def _built(self, process: Process, _: None) -> Ready | None:
        team = self._team(process)
        if process.state != "building" or not _is_last_of(team, process):
            return None
        for member in team:
            _become(member, "ready")
            member.born = clock.now()
        if process.role == "shard" and process.core is not self._handles[process.index]:
            self._introduce(process)
        return Ready(team[0])

    def _team(self, process: Process) -> list[Process]:
        return self.all("learner") if process.role == "learner" else [process]

    def _makers(
        self, process: Process, state: Mapping[str, TrainingState] | None, last_chunks: Mapping[int, int]
    ) -> list[Callable[[], Any]]:
        """For each of its team, a function that is sent to that process, and makes its core there."""
        worker, shards, learner, evaluator = self._cores
        if process.role == "shard":
            return [partial(Shard, shards[process.index], process.serial, last_chunks)]
        if process.role == "evaluator" and evaluator:
            return [partial(Evaluator, evaluator)]
        if process.role == "worker" and worker:
            return [
                partial(_outside_worker if worker.outside else Worker, worker, process.serial, self._handles)
            ]
        team = self.all("learner")
        make = partial(
            Learner, learner, team[0].serial, self._handles, gpu_reserved=self._runtime.reserves_gpu
        )
        if len(team) == 1:
            return [partial(make, state)]
        place = self._runtime.meeting_place()
        return [
            partial(make, None if rank else state, membership=Membership(rank, len(team), place))
            for rank in range(len(team))
        ]

    def _introduce(self, shard: Process) -> None:
        self._handles = [
            shard.core if index == shard.index else handle for index, handle in enumerate(self._handles)
        ]
        self._retiring = [process for process in self._retiring if process.state == "retiring"]
        for process in self.all("learner") + self.all("worker") + self._retiring:
            if process.state in ("building", "ready", "retiring"):
                self.calls.watch(
                    process, process.core.call("connect", shard.index, shard.core), lambda _: None
                )

    def _failed(self, process: Process, error: BaseException) -> Gone:
        has_recovered = process.state == "ready" and process.worked >= _RECOVERY_SECONDS
        failures = 1 if has_recovered else process.failures + 1
        is_wanted = self.replacing and process.state != "retiring"
        # Ray can send a replacement to the node that has just died. That is no second fault.
        is_misplaced = process.state == "placing" and process.failures > 0
        self._runtime.end(process.core, gently=False)
        _become(process, "gone")
        team = self._team(process)
        for member in team:  # Gloo cannot give up an exchange that is under way.
            self.retire(member)
        may_pass = _may_pass(process, error)
        self.has_diverged |= process.role == "learner" and isinstance(_unwrapped(error), FloatingPointError)
        if not is_wanted:
            return Gone(process)
        if isinstance(error, Lost):
            try:
                self._runtime.check()
            except RunError as ray_has_ended:
                return Gone(process, error=ray_has_ended)
        if not may_pass or failures > self._most_restarts:
            return Gone(process, error=self._final_error(process, error, failures if may_pass else 1))
        for member in team:
            self._spawn(member.role, member.index, failures)
        raised = _unwrapped(error)
        cause = f"{type(raised).__name__}: {raised}".removeprefix("Lost: ").partition("\n")[0]
        notice = f"{process} failed, and is being replaced: {cause:.300}"
        return Gone(process, None if is_misplaced else notice)

    def _final_error(self, process: Process, error: BaseException, failures: int) -> Exception:
        raised = _unwrapped(error)
        if isinstance(raised, ConfigError) and process.role == "learner":
            return ConfigError(str(raised))
        if isinstance(raised, EnvCallError):
            method, cause = raised.args
            final = RunError(f"call_envs({method!r}) failed, so a resume will not repeat it:\n{cause}")
        else:
            times = f" {failures} times in a row (faults.restarts)" if failures > 1 else ""
            where = f" in {self._env_id}" if self._env_id and process.role in ("worker", "evaluator") else ""
            logs = self._runtime.logs if isinstance(error, Lost) else None
            advice = f"; what it printed is in {logs}" if logs else ""
            final = RunError(f"{process} failed{times}{where}:{_described(error)}{advice}")
        final.__cause__ = raised
        return final


def _outside_worker(*arguments: Any) -> Any:
    from actors.outside_worker import OutsideWorker  # Only such a run pays for importing a web server.

    return OutsideWorker(*arguments)


def _unwrapped(error: BaseException) -> BaseException:
    """Ray wraps what an actor raised."""
    return getattr(error, "cause", error)


def _may_pass(process: Process, error: BaseException) -> bool:
    """An error in a shard's or the learner's own code, or in a callback's call, would only come again."""
    if isinstance(_unwrapped(error), EnvCallError):
        return False
    return isinstance(error, Lost) or process.role in ("worker", "evaluator")


def _is_last_of(team: list[Process], process: Process) -> bool:
    """Note that `process` is done with its state, and say whether all its team now is."""
    process.is_ahead = True
    return all(member.is_ahead for member in team)


def _become(process: Process, state: Literal["building", "ready", "retiring", "gone"]) -> None:
    process.state = state
    process.is_ahead = False
    process.since = clock.awake()


def _described(error: BaseException) -> str:
    """A loss stays on the message's line, and a traceback comes below it."""
    if isinstance(error, Lost):
        return f" {error}"
    trace = getattr(error, "traceback_str", None) or "".join(traceback.format_exception(error))
    return f"\n{trace.strip()}"
