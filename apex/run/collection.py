"""Asks the workers for steps, as far as the pacer allows, and takes in their results."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from actors.env_calls import EnvCalls
from actors.worker import CollectRequest, CollectResult
from apex.config.schema import Config
from apex.flows.flow import Pacer
from apex.metrics.counters import Counters
from apex.plan.deadlines import Deadlines
from apex.run.exploring import Exploring
from apex.run.past_versions import PastVersions
from apex.run.sizing import Sizing
from apex.run.training import Broadcast
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from learner.exploration import Way

_OPEN_REQUESTS = 2  # For each worker: one runs while the next waits, so it never idles for the loop.
_REQUESTS_AT_ONCE = 100  # Then the loop takes a turn, or thousands of workers would keep the learner waiting.


class Collected(NamedTuple):
    """A worker has answered a request for steps, which was made at the time `asked`."""

    worker: Process
    result: CollectResult
    asked: float


@dataclass
class _Sent:
    """What one worker has been sent so far."""

    weights: int | None = None  # The number of the broadcast.
    env_calls: int = 0
    past_version: int = 0  # The number of the newest.
    open_requests: int = 0


class Collection:
    """Only counts pass through here. The steps go from the workers straight to the shards.

    Attributes:
        open_requests: those of all workers that have no result yet.
    """

    def __init__(
        self,
        config: Config,
        deadlines: Deadlines,
        fleet: Fleet,
        counters: Counters,
        pacer: Pacer,
        sizing: Sizing,
        past: PastVersions,
        exploring: Exploring,
    ) -> None:
        self._envs = config.actors.envs
        self._is_warm_start = config.init.run is not None
        self._exploring = exploring
        self._deadlines = deadlines
        self._fleet = fleet
        self._counters = counters
        self._pacer = pacer
        self._sizing = sizing
        self._past = past
        self.open_requests = 0
        self._sent: dict[Process, _Sent] = {}
        self._free: deque[Process] = deque()  # A worker is here once for each request that it can take.
        self._set_aside: list[Process] = []  # Those second entries, while requests are long.
        self._ranks: dict[Process, int] = {}  # Of the running workers.
        self._is_closed = False

    def add(self, worker: Process) -> None:
        self._sent = {known: sent for known, sent in self._sent.items() if known.state != "gone"}
        self._sent[worker] = _Sent()
        self._free += [worker] * _OPEN_REQUESTS
        self.count_workers()

    def remove(self, worker: Process) -> None:
        """The worker is lost, with the steps that it held."""
        self._set_aside = [other for other in self._set_aside if other is not worker]
        self._pacer.unconfirmed(self._counters.account.give_up(worker))
        self.count_workers()

    def count_workers(self) -> None:
        self._ranks = {worker: rank for rank, worker in enumerate(self._fleet.ready("worker"))}
        self._pacer.workers = max(len(self._ranks), 1)
        self._counters.set("actors_alive", len(self._ranks))
        self._counters.set("actors_wanted", len(self._fleet.all("worker")))

    def close(self) -> None:
        """Count no more steps, so that the last checkpoint and the last report agree."""
        self._is_closed = True
        self._counters.account.give_up_all()

    def request(self, broadcast: Broadcast, env_calls: EnvCalls, seconds_left: float) -> None:
        """Give work to the free workers, each with the weights and the calls that it lacks."""
        self._pacer.least_request = self._sizing.least_request
        seconds = min(self._sizing.request_seconds, seconds_left)
        most_open = self.open_requests + _REQUESTS_AT_ONCE
        while self.open_requests < most_open and (worker := self._next_free()):
            is_untrained = not (self._counters.updates or self._is_warm_start)
            warming_up = self._pacer.warming_up and is_untrained
            if not (steps := self._pacer.grant_steps()):
                break
            self._counters.start()
            self._free.popleft()
            sent = self._sent[worker]
            weights = None if sent.weights == broadcast.number else broadcast.weights
            chances, past = self._past.offer(sent.past_version)
            ways, epsilons = self._exploring.assign(self._ranks[worker], len(self._ranks), warming_up)
            request = CollectRequest(steps, epsilons, seconds, pool=chances, deep=ways == Way.DEEP)
            request = replace(request, env_calls=env_calls.since(sent.env_calls))
            sent.weights = broadcast.number
            sent.env_calls = env_calls.count
            sent.past_version = max(chances, default=0)
            self._send(worker, request, weights, *past, ways=ways)

    def flush(self, worker: Process) -> None:
        """Have a worker send all the steps that it holds, or give them up. One that is retiring then ends."""
        if self._sent[worker].weights is not None:
            request = CollectRequest(0, np.zeros(self._envs), flush=True)
            self._send(worker, request, None, flush_until=clock.awake() + self._deadlines.grace)
        elif worker.state == "retiring":
            self._fleet.retire(worker)

    def _next_free(self) -> Process | None:
        """A long request must not go stale in line, so a worker then has one at a time."""
        is_long = bool(self._sizing.extra_seconds)
        while self._set_aside and not is_long:
            self._free.append(self._set_aside.pop())
        while self._free:
            worker = self._free[0]
            if worker.state != "ready":
                self._free.popleft()
            elif is_long and self._sent[worker].open_requests:
                self._set_aside.append(self._free.popleft())
            else:
                return worker
        return None

    def _send(
        self,
        worker: Process,
        request: CollectRequest,
        *arguments: Any,
        ways: np.ndarray | None = None,
        flush_until: float = 0.0,
    ) -> None:
        sent = self._sent[worker]
        updates = self._counters.updates
        asked = clock.awake()

        def answered(result: CollectResult | None) -> Collected | None:
            self.open_requests -= 1
            sent.open_requests -= 1
            if self._is_closed:
                return None
            if result is None:
                self._pacer.lost_request(request.steps)
                return None
            self._count(worker, request, result, updates)
            if ways is not None:
                self._exploring.played(worker, ways, result.collected)
            if request.flush:
                self._flushed(worker, request, result, flush_until)
                return Collected(worker, result, asked) if result.outside else None
            self._free.append(worker)
            return Collected(worker, result, asked)

        self.open_requests += 1
        sent.open_requests += 1
        seconds = self._deadlines.call("worker") + self._sizing.extra_seconds
        self._fleet.calls.watch(worker, worker.core.call("collect", request, *arguments), answered, seconds)

    def _count(self, worker: Process, request: CollectRequest, result: CollectResult, updates: int) -> None:
        stats = result.collected
        due = self._pacer.collected_steps(request.steps, stats.n_steps, stats.n_agent_steps, result.inserted)
        self._counters.account.collected(worker, stats.n_agent_steps, result.inserted)
        self._counters.collected(result, updates, due)
        self._counters.findings.sampler.trained_on(worker, request, stats, updates)
        self._past.count(result.results)

    def _flushed(self, worker: Process, request: CollectRequest, result: CollectResult, until: float) -> None:
        if not result.unanswered:
            self._counters.account.emptied(worker)
        elif clock.awake() < until:
            self._send(worker, request, None, flush_until=until)
            return
        else:
            self._pacer.unconfirmed(self._counters.account.give_up(worker))
        if worker.state == "retiring":
            self._fleet.retire(worker)
