"""Hands out permits to workers and updates to the learner, as the pacer allows, and takes their receipts."""

import math
from collections import Counter, deque
from dataclasses import replace
from typing import Any

import numpy as np

from actors.env_calls import EnvCalls
from actors.worker import Permit, Receipt
from apex.checkpoint.held_state import HeldState
from apex.flows.flow import CallSizes
from apex.metrics.tally import Tally
from apex.plan.plan import Plan
from apex.run.past_versions import PastVersions
from apex.run.sizing import Sizing
from apex.run.watchdog import Watchdog
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from apex_plumbing.schedule import Schedule
from learner.learner import Progress

_IN_FLIGHT = 2  # Calls a core: one runs while the next waits, so it never idles for the loop.
_PERMITS_AT_ONCE = 100  # Then the loop takes a turn, or thousands of workers would keep the learner waiting.


class Work:
    """The loop sees receipts only: data goes from core to core.

    Attributes:
        weights: a reference to the newest; None while there is no learner to have them.
        versions: those weights' versions, by policy.
        collecting, training: calls in flight.
    """

    def __init__(
        self,
        plan: Plan,
        fleet: Fleet,
        tally: Tally,
        held: HeldState,
        watchdog: Watchdog,
        env_calls: EnvCalls,
        past: PastVersions,
        sizing: Sizing,
    ) -> None:
        self._sizing = sizing
        self._past = past
        self._env_calls = env_calls
        self._plan = plan
        self._fleet = fleet
        self._tally = tally
        self._held = held
        self._watchdog = watchdog
        calls = CallSizes(plan.largest_permit, plan.call_updates)
        self.pacer = plan.flow.pacer(
            plan.config.stop.env_steps, tally.env_steps, plan.roster, plan.tables, calls
        )
        self.weights: Any = None
        self.versions: dict[str, int] = {}
        self.collecting = self.training = 0
        self._updating = 0  # The updates in those calls.
        self._generation = 0  # Counts the weights that have come, which a new learner's may not advance.
        self._free: deque[Process] = deque()  # A worker is here once for each call it can take.
        self._set_aside: list[Process] = []  # Those second entries, while permits are long.
        self._ladders: dict[tuple[bool, bool], np.ndarray] = {}
        self._ranks: dict[Process, int] = {}  # Of the running workers.
        self._has_trained = False
        self._may_compile = False
        self._is_starved = False  # Whether the learner's last call found no batch.
        self._used = Counter[str]()  # By policy, the steps trained on or dropped.
        self._sent_at_poll = Counter[str]()
        self._is_closed = False
        self._notices: dict[str, bool] = {}  # Whether each has been taken.

    def ready(self, process: Process) -> None:
        if process.role == "worker":
            self._free += [process] * _IN_FLIGHT
            self.workers_changed()
        elif process.role == "learner":
            self._has_trained = False
            self._tally.set("learners_alive", self._plan.learners)
            self._train(0)  # For its weights.

    def lost(self, process: Process) -> None:
        if process.role == "worker":
            self._set_aside = [worker for worker in self._set_aside if worker is not process]
            self.pacer.unconfirmed(self._tally.account.give_up(process))
            self.workers_changed()
        elif process.role == "learner":
            self.weights = None
            self._tally.set("learners_alive", 0)
            self._held.copy_now()
        elif process.role == "shard":
            self._tally.shards.lose(process.index)
            self.pacer.restart(self._tally.shards.live_stored)
            self._watchdog.start_anew()

    def polled(self, sent: Counter[str]) -> None:
        """Every shard has reported, since workers had `sent` these steps."""
        self._sent_at_poll = sent
        self._tally.account.check(sent)
        if (queued := self.pacer.queued) is not None:
            expected = self._used.copy()
            expected.update(queued)
            self._tally.account.check_queue(sent, expected)
        if self._is_starved and not self._tally.shards.live_stored:
            # The last receipts were for a lost shard.
            self._is_starved = False
            self.pacer.restart(0)

    def close(self) -> None:
        """Count no more steps, so that the last checkpoint and the last report agree."""
        self._is_closed = True
        self._tally.account.give_up_all()

    def waiting(self) -> str:
        """Who waits for what, when no call is open."""
        if self.weights is None:
            return "the workers wait for the learner's weights"
        stored = self._tally.shards.stored
        return f"the workers wait for updates, and the learner for steps, of which the shards hold {stored:,}"

    def take_notices(self) -> list[str]:
        """Of troubles that do not stop the run, such as single links that stay down. Each comes once."""
        new = [notice for notice, is_taken in self._notices.items() if not is_taken]
        self._notices = dict.fromkeys(self._notices, True)
        return new

    def workers_changed(self) -> None:
        self._ladders = {}
        self._ranks = {worker: rank for rank, worker in enumerate(self._fleet.ready("worker"))}
        alive = len(self._ranks)
        self.pacer.workers = max(alive, 1)
        self._tally.set("actors_alive", alive)
        self._tally.set("actors_wanted", len(self._fleet.all("worker")))

    def grant_collection(self, seconds_left: float) -> None:
        self._past.add_if_due(self.weights)
        if self.weights is None or not self._fleet.has_ready("shard"):
            return
        self.pacer.least_permit = self._sizing.least_permit
        seconds = min(self._sizing.permit_seconds, seconds_left)
        while self._set_aside and not self._sizing.extra_seconds:
            self._free.append(self._set_aside.pop())
        most_open = self.collecting + _PERMITS_AT_ONCE
        while self._free and self.collecting < most_open:
            if self._free[0].state != "ready":
                self._free.popleft()
                continue
            if self._sizing.extra_seconds and self._free[0].permits:  # A long one must not go stale in line.
                self._set_aside.append(self._free.popleft())
                continue
            at_random = self.pacer.warming_up and not (self._tally.updates or self._plan.config.init.run)
            if not (steps := self.pacer.grant_steps()):
                break
            self._tally.start()
            worker = self._free.popleft()
            calls = self._env_calls.since(worker.env_calls)
            worker.env_calls = self._env_calls.count
            self._collect(worker, Permit(steps, self._epsilons(worker, at_random), seconds, env_calls=calls))

    def grant_training(self) -> None:
        if self.weights is None:  # A new learner's first answer says whether it may compile.
            return
        while self.training < _IN_FLIGHT and (updates := self.pacer.grant_updates(self._updates_left())):
            self._tally.start()
            self._train(updates)

    def flush(self, worker: Process) -> None:
        """Have a worker send all that it holds, or give that up. One that is retiring then ends."""
        if worker.version is not None:
            permit = Permit(0, np.zeros(self._plan.config.actors.envs), flush=True)
            self._collect(worker, permit, clock.awake() + self._plan.deadlines.grace)
        elif worker.state == "retiring":
            self._fleet.retire(worker)

    def _updates_left(self) -> float:
        return max((self._plan.config.stop.updates or math.inf) - self._tally.updates - self._updating, 0)

    def _epsilons(self, worker: Process, at_random: bool) -> np.ndarray:
        """The ladder over all running workers is dealt in turn, so that each of them spans it."""
        algo = self._plan.config.algo
        search_epsilon = getattr(algo, "search_epsilon", None)
        is_searching = search_epsilon is not None and self._tally.has_only_zero_returns
        if isinstance(schedule := getattr(algo, "epsilon", None), Schedule):
            epsilon = schedule.at(self._tally.env_steps)
            self._tally.set("actors_epsilon", epsilon)
            algo = algo.model_copy(update={"epsilon": epsilon})
            self._ladders = {}
        phase = (at_random, is_searching)
        if phase not in self._ladders:
            if is_searching:
                algo = algo.model_copy(update={"epsilon": search_epsilon})
            self._ladders[phase] = algo.epsilons(len(self._ranks) * self._plan.config.actors.envs, at_random)
        return self._ladders[phase][self._ranks[worker] :: len(self._ranks)]

    def _collect(self, worker: Process, permit: Permit, flush_until: float = 0.0) -> None:
        weights = None if worker.version == self._generation or permit.flush else self.weights
        if not permit.flush:
            worker.version = self._generation
        chances, past = ({}, []) if permit.flush else self._past.offer(worker)
        updates = self._tally.updates
        asked = clock.awake()

        def collected(receipt: Receipt | None) -> None:
            self.collecting -= 1
            worker.permits -= 1
            if self._is_closed:
                return
            if receipt is None:
                self.pacer.lost_permit(permit.steps)
                return
            self._note_links(worker, receipt.out_of_reach)
            for notice in receipt.notices:
                self._notices.setdefault(notice, False)
            stats = receipt.collected
            due = self.pacer.collected_steps(
                permit.steps, stats.n_steps, stats.n_agent_steps, receipt.inserted
            )
            self._tally.account.collected(worker, stats.n_agent_steps, receipt.inserted)
            self._tally.collected(receipt, updates, due)
            self._past.collected(receipt)
            if permit.flush:
                self._flushed(worker, permit, receipt, flush_until)
                return
            self._free.append(worker)
            if stats.n_steps or receipt.inserted.total():
                self._watchdog.progressed("worker")
            else:
                shards = " and ".join(f"shard {index}" for index in receipt.unanswered)
                self._watchdog.answered_in_vain(
                    "worker", asked, f"{worker} waits for {shards} to take its steps"
                )

        self.collecting += 1
        worker.permits += 1
        call = worker.core.call("collect", replace(permit, pool=chances), weights, *past)
        seconds = self._plan.deadlines.call("worker") + self._sizing.extra_seconds
        self._fleet.calls.watch(worker, call, collected, seconds)

    def _flushed(self, worker: Process, permit: Permit, receipt: Receipt, until: float) -> None:
        if not receipt.unanswered:
            self._tally.account.emptied(worker)
        elif clock.awake() < until:
            self._collect(worker, permit, until)
            return
        else:
            self.pacer.unconfirmed(self._tally.account.give_up(worker))
        if worker.state == "retiring":
            self._fleet.retire(worker)

    def _train(self, updates: int) -> None:
        learner, *followers = self._fleet.ready("learner")
        if isinstance(beta := self._plan.config.replay.beta, Schedule):
            self._tally.set("replay_beta", beta.at(self._tally.schedule_steps))
        asked = clock.awake()
        call, weights = learner.core.call_and_keep("train", updates, self._tally.schedule_steps)

        def trained(progress: Progress | None) -> None:
            self.training -= 1
            self._updating -= updates
            stored = self._most_stored()
            self.pacer.made_updates(updates, progress or Progress(), stored)
            if progress is None:
                return
            self._note_links(learner, progress.out_of_reach)
            self._tally.trained(progress)
            self._used += progress.steps + progress.dropped
            self.weights = weights
            self.versions = progress.versions
            self._generation += 1
            self._may_compile = progress.may_compile
            self._is_starved = bool(updates) and not progress.updates
            if progress.updates:
                self._has_trained = True
                self._held.offer(weights)
                if self._is_closed:  # No later weights will come to be copied in their place.
                    self._held.copy_now()
                self._watchdog.progressed("learner")
            elif updates:
                steps = self._tally.shards.stored
                problem = f"the learner waits for a batch from the shards, which hold {steps:,} steps"
                self._watchdog.answered_in_vain("learner", asked, problem)

        self.training += 1
        self._updating += updates
        seconds = self._plan.deadlines.training(is_first=not self._has_trained, may_compile=self._may_compile)
        self._fleet.calls.watch(learner, call, trained, seconds)
        for follower in followers:
            following = follower.core.call("train", updates, self._tally.schedule_steps)
            self._fleet.calls.watch(follower, following, lambda _: None, seconds)

    def _note_links(self, process: Process, out_of_reach: tuple[int, ...]) -> None:
        for shard in out_of_reach:
            self._notices.setdefault(
                f"{process} cannot reach shard {shard}; check the network between them", False
            )

    def _most_stored(self) -> Counter[str]:
        """By policy, what the shards last said they hold, and what they have taken since."""
        since = self._tally.account.sent - self._sent_at_poll
        return self._tally.shards.by_policy(["replay_steps_stored"]) + since
