"""Asks the learner for updates, as far as the pacer allows, and keeps a reference to its newest weights."""

import math
from collections import Counter
from typing import Any, NamedTuple

from apex.config.schema import Config
from apex.flows.flow import Pacer
from apex.metrics.counters import Counters
from apex.plan.deadlines import Deadlines
from apex.run.exploring import Exploring
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from apex_plumbing.schedule import Schedule
from learner.learner import Progress

_OPEN_REQUESTS = 2  # One runs while the next waits, so the learner never idles for the loop.


class Broadcast(NamedTuple):
    """A reference to the learner's weights. Each new one has a higher `number`."""

    weights: Any
    number: int


class Trained(NamedTuple):
    """The learner has answered a request for `wanted` updates, which was made at the time `asked`."""

    learner: Process
    progress: Progress
    wanted: int
    asked: float


class Training:
    """The weights stay with the learner, and workers fetch them from there.

    Attributes:
        broadcast: the newest weights; None while there is no learner to have them.
        versions: by policy, the updates that those weights have had.
        open_requests: those that have no result yet.
    """

    def __init__(
        self,
        config: Config,
        deadlines: Deadlines,
        fleet: Fleet,
        counters: Counters,
        pacer: Pacer,
        exploring: Exploring,
    ) -> None:
        self._most_updates = config.stop.updates or math.inf
        self._beta = config.replay.beta
        self._deadlines = deadlines
        self._fleet = fleet
        self._counters = counters
        self._pacer = pacer
        self._exploring = exploring
        self.broadcast: Broadcast | None = None
        self.versions: dict[str, int] = {}
        self.open_requests = 0
        self._open_updates = 0  # In those requests.
        self._broadcasts = 0
        self._has_trained = False  # Whether this learner has, since its first update may take long.
        self._may_compile = False
        self._is_starved = False  # Whether the learner's last call found no batch.
        self._used = Counter[str]()  # By policy, the steps trained on or dropped.
        self._sent_at_poll = Counter[str]()

    def learner_is_ready(self) -> None:
        self._has_trained = False
        self._counters.set("learners_alive", len(self._fleet.all("learner")))
        self._send(0)  # For its weights.

    def learner_is_lost(self) -> None:
        self.broadcast = None
        self._counters.set("learners_alive", 0)

    def request(self) -> None:
        if self.broadcast is None:  # A new learner's first answer says whether it may compile.
            return
        while self.open_requests < _OPEN_REQUESTS:
            left = max(self._most_updates - self._counters.updates - self._open_updates, 0)
            if not (updates := self._pacer.grant_updates(left)):
                return
            self._counters.start()
            self._send(updates)

    def check_supply(self, sent: Counter[str]) -> None:
        """Call this once every shard has reported since the workers had `sent` these steps."""
        self._sent_at_poll = sent
        if (queued := self._pacer.queued) is not None:
            expected = self._used.copy()
            expected.update(queued)
            self._counters.account.check_queue(sent, expected)
        if self._is_starved and not self._counters.shards.live_stored:
            # The steps that the pacer counts on went to a shard that has been lost.
            self._is_starved = False
            self._pacer.restart(0)

    def _send(self, updates: int) -> None:
        leader, *followers = self._fleet.ready("learner")
        steps = self._counters.schedule_steps
        if isinstance(self._beta, Schedule):
            self._counters.set("replay_beta", self._beta.at(steps))
        overrun = self._counters.limits.overrun(steps)
        asked = clock.awake()
        with_members = self._exploring.needs_members
        call, weights = leader.core.call_and_keep("train", updates, steps, overrun, with_members)

        def answered(progress: Progress | None) -> Trained | None:
            self.open_requests -= 1
            self._open_updates -= updates
            self._pacer.made_updates(updates, progress or Progress(), self._most_stored())
            if progress is None:
                return None
            self._counters.trained(progress)
            self._used += progress.steps + progress.dropped
            self._broadcasts += 1
            self.broadcast = Broadcast(weights, self._broadcasts)
            self.versions = progress.versions
            self._may_compile = progress.may_compile
            self._is_starved = bool(updates) and not progress.updates
            self._has_trained |= bool(progress.updates)
            return Trained(leader, progress, updates, asked)

        self.open_requests += 1
        self._open_updates += updates
        seconds = self._deadlines.training(is_first=not self._has_trained, may_compile=self._may_compile)
        self._fleet.calls.watch(leader, call, answered, seconds)
        for follower in followers:
            call = follower.core.call("train", updates, steps, overrun)
            self._fleet.calls.watch(follower, call, _ignore, seconds)

    def _most_stored(self) -> Counter[str]:
        """By policy, what the shards last said they hold, and what they have taken since."""
        since = self._counters.account.sent - self._sent_at_poll
        return self._counters.shards.by_policy(["replay_steps_stored"]) + since


def _ignore(progress: Progress | None) -> None:
    """The leader speaks for all learners."""
