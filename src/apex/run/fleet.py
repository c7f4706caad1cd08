"""Keeps a run's processes running: starts them, replaces those that fail, and changes their number."""

import math
import traceback
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, Literal, Protocol

from apex.run import recipes
from apex.run.calls import Calls, Member
from apex.run.outcome import RunError
from apex.run.plan import Plan
from apex.run.runtime import Core, Runtime
from learner.trainer import Learnt
from replay_service import clock
from replay_service.messages import Lost
from replay_service.settings import ConfigError

_RECOVERY_SECONDS = 15.0  # A replacement that works for this long ends its row of failures.
_ROOM_SECONDS = 5.0  # A process that has not started by then is taken to have no room.


class Listener(Protocol):
    def ready(self, member: Member) -> None: ...

    def lost(self, member: Member, notice: str | None) -> None:
        """`notice` is for the user, if there is a new fault and the member is being replaced."""

    def learnt(self) -> Mapping[str, Learnt] | None:
        """What a new learner starts from."""


class Fleet:
    """Every role's members, by index.

    Attributes:
        started: by role, how many processes the run has started.
        replacing: set this false when the run is ending, so that a fault only removes its member.
        is_learner_broken: its own code raised, so the weights that it last gave are not to be trusted.
    """

    def __init__(self, plan: Plan, runtime: Runtime, listener: Listener, started: Mapping[str, int]) -> None:
        self._plan, self._runtime, self._listener = plan, runtime, listener
        self.calls = Calls(plan.deadlines, self._failed)
        self.started, self.replacing = Counter(started), True
        self.is_learner_broken = False
        self._members: dict[str, dict[int, Member]] = {
            role: {} for role in ("shard", "learner", "worker", "evaluator")
        }
        self._retiring: list[Member] = []
        self._handles: list[Core] = []  # A new shard's is handed out only once it is built.

    def start(self) -> None:
        counts = (
            len(self._plan.capacities),
            1,
            self._plan.workers,
            int(bool(self._plan.config.eval.episodes)),
        )
        for role, count in zip(self._members, counts, strict=True):
            for index in range(count):
                self._spawn(role, index)
        self._handles = [member.core for member in self.all("shard")]

    def all(self, role: str) -> list[Member]:
        return [member for _, member in sorted(self._members[role].items())]

    def ready(self, role: str) -> list[Member]:
        return [member for member in self.all(role) if member.state == "ready"]

    def scale(self, count: int) -> list[Member]:
        """Start workers until there are `count`, or return those that are too many, to be retired."""
        workers = self._members["worker"]
        for index in range(len(workers), count):
            self._spawn("worker", index)
        leaving = [workers.pop(index) for index in range(count, len(workers))]
        for member in leaving:
            if member.state == "ready":
                _become(member, "retiring")
                self._retiring.append(member)
            else:
                self.retire(member)
        return leaving

    def retire(self, member: Member) -> None:
        if member.state != "gone":
            self._runtime.end(member.core, gently=member.state == "retiring")
            _become(member, "gone")
            self.calls.abandon(member)

    def is_anyone_coming(self) -> bool:
        """Whether the run awaits a process, which then has a deadline."""
        return any(
            self.waited_for_room(role) is not None
            or any(member.state == "building" for member in members.values())
            for role, members in self._members.items()
        )

    def waited_for_room(self, role: str) -> float | None:
        """For how long a process of this role has had no place. One worker is all that a run needs."""
        members = self._members[role].values()
        waits = [clock.awake() - member.since for member in members if member.state == "placing"]
        if role == "worker":
            return min(waits) if waits and len(waits) == len(members) else None
        return max(waits, default=None)

    def look_for_room(self) -> str | None:
        """Say what Ray has no room for. The run fails if it cannot go on without that for too long."""
        cluster = self._plan.cluster
        is_autoscaled = bool(cluster and cluster.autoscaled)
        limit = self._plan.deadlines.room(is_autoscaled)
        found = []
        for role in self._members:
            gpu = " with a GPU" if role == "learner" and self._runtime.reserves_gpu else ""
            if (self.waited_for_room(role) or 0) > limit:
                advice = ": every GPU is taken; end the run that has one, or set learner.device=cpu"
                raise RunError(
                    f"Ray found no room for {'an' if role == 'evaluator' else 'a'} {role}{gpu} "
                    f"in {limit:.3g} s (faults.deadline_seconds){advice if gpu else ''}"
                )
            late = [
                member
                for member in self.all(role)
                if member.state == "placing" and clock.awake() - member.since > min(_ROOM_SECONDS, limit / 2)
            ]
            for member in late:
                if self._runtime.is_misplaced(member.core):
                    self._place_again(member)
            if cluster and late:
                found.append(f"{len(late)} {role}{'s' * (len(late) > 1)}{gpu}")
        who = "the autoscaler to make" if is_autoscaled else "a node with"
        return f"waiting for {who} room for {' and '.join(found)}" if found else None

    def _place_again(self, member: Member) -> None:
        since = member.since
        self.retire(member)
        self._spawn(member.role, member.index, member.failures)
        self._members[member.role][member.index].since = since

    def _spawn(self, role: str, index: int, failures: int = 0) -> None:
        member = Member(role, index, self._runtime.spawn(role, index), failures, since=clock.awake())
        self._members[role][index] = member
        serial, self.started[role] = self.started[role], self.started[role] + 1

        def placed(_: None) -> None:
            if member.state == "placing":
                _become(member, "building")
                building = member.core.build(self._recipe(member, serial))
                self.calls.watch(member, building, built, self._plan.deadlines.build(role))

        def built(_: None) -> None:
            if member.state == "building":
                _become(member, "ready")
                member.born = clock.now()
                if role == "shard" and member.core is not self._handles[index]:
                    self._introduce(member)
                self._listener.ready(member)

        self.calls.watch(member, member.core.placed(), placed, math.inf)  # See `look_for_room`.

    def _recipe(self, member: Member, serial: int) -> Callable[[], Any]:
        if member.role == "shard":
            return recipes.shard(self._plan, member.index, serial)
        if member.role == "evaluator":
            return recipes.evaluator(self._plan)
        if member.role == "worker":
            return recipes.worker(self._plan, serial, self._handles)
        return recipes.learner(
            self._plan, serial, self._handles, self._listener.learnt(), self._runtime.reserves_gpu
        )

    def _introduce(self, shard: Member) -> None:
        self._handles = [
            shard.core if index == shard.index else one for index, one in enumerate(self._handles)
        ]
        self._retiring = [member for member in self._retiring if member.state == "retiring"]
        for member in self.all("learner") + self.all("worker") + self._retiring:
            if member.state in ("building", "ready", "retiring"):
                self.calls.watch(member, member.core.call("connect", shard.index, shard.core), lambda _: None)

    def _failed(self, member: Member, error: BaseException) -> None:
        """An error in a shard's or the learner's own code would only come again, so it ends the run."""
        recovered = member.state == "ready" and member.worked >= _RECOVERY_SECONDS
        failures, is_wanted = (
            1 + member.failures * (not recovered),
            self.replacing and member.state != "retiring",
        )
        # Ray can send a replacement to the node that has just died. That is no second fault.
        misplaced = member.state == "placing" and member.failures > 0
        self._runtime.end(member.core, gently=False)
        _become(member, "gone")
        own = getattr(error, "cause", error)  # Ray wraps what an actor raised.
        is_passing = isinstance(error, Lost) or member.role in ("worker", "evaluator")
        self.is_learner_broken |= member.role == "learner" and not is_passing
        if is_wanted and isinstance(error, Lost):
            try:
                self._runtime.check()  # If Ray itself has ended, that is the cause.
            except RunError:
                self._listener.lost(member, None)
                raise
        if is_wanted and is_passing and failures <= self._plan.config.faults.restarts:
            cause = f"{type(own).__name__}: {own}".removeprefix("Lost: ").partition("\n")[0]
            notice = f"{member} failed, and is being replaced: {cause:.300}"
            self._listener.lost(member, None if misplaced else notice)
            self._spawn(member.role, member.index, failures)
            return
        self._listener.lost(member, None)
        if is_wanted and isinstance(own, ConfigError) and member.role == "learner":
            raise ConfigError(str(own)) from None
        if is_wanted:
            times = f" {failures} times in a row (faults.restarts)" if failures > 1 and is_passing else ""
            where = f" in {self._plan.config.env.id}" if member.role in ("worker", "evaluator") else ""
            logs = self._runtime.logs if isinstance(error, Lost) else None
            advice = f"; what it printed is in {logs}" if logs else ""
            raise RunError(f"{member} failed{times}{where}:{_described(error)}{advice}") from own


def _become(member: Member, state: Literal["building", "ready", "retiring", "gone"]) -> None:
    member.state, member.since = state, clock.awake()


def _described(error: BaseException) -> str:
    """A loss stays on the message's line, and a traceback comes below it."""
    if isinstance(error, Lost):
        return f" {error}"
    trace = getattr(error, "traceback_str", None) or "".join(traceback.format_exception(error))
    return f"\n{trace.strip()}"
