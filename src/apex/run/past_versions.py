"""Adds the newest weights to the pool at the set cadence, and hands each version to each worker once."""

from concurrent.futures import Future
from typing import Any

from actors.opponents.pool import Pool
from actors.worker import Receipt
from apex.metrics.tally import Tally
from apex.plan.plan import Plan
from apex.runtime.calls import Process
from apex.runtime.interface import Runtime


class PastVersions:
    """The driver holds the pool, so no version is lost with a learner or a worker."""

    def __init__(self, plan: Plan, runtime: Runtime, tally: Tally, pool: Pool) -> None:
        self._settings = plan.config.agents
        self._runtime = runtime
        self._tally = tally
        self._pool = pool
        self._kept: dict[int, Any] = {}  # By number, a reference to each version that a worker has needed.
        self._copy: Future[Any] | None = None
        self._due = self._after(tally.env_steps)

    def add_if_due(self, weights: Any) -> None:
        """A copy that fails, or that has not come when the next is due, gives way to that one."""
        tally = self._tally
        if self._settings.past and tally.env_steps >= self._due and tally.updates and weights is not None:
            self._copy = self._runtime.fetch(weights)
            self._due = self._after(tally.env_steps)
        if self._copy is not None and self._copy.done():
            if self._copy.exception() is None:
                self._pool.add(self._copy.result())
            self._copy = None

    def offer(self, worker: Process) -> tuple[dict[int, float], list[Any]]:
        """Each version's chance of being drawn, and references to those that the worker lacks."""
        if not self._settings.past:
            return {}, []
        members = self._pool.members
        self._kept = {
            number: self._kept[number] if number in self._kept else self._runtime.keep(member.version)
            for number, member in members.items()
        }
        new = [kept for number, kept in self._kept.items() if number > worker.past_version]
        worker.past_version = max(members, default=0)
        return self._pool.chances(), new

    def collected(self, receipt: Receipt) -> None:
        if self._settings.past:
            self._pool.count(receipt.results)
            self._tally.set("pool_versions", len(self._pool.members))
            self._tally.set("pool_rating", self._pool.rating)

    def _after(self, steps: int) -> int:
        every = self._settings.past_every
        return (steps // every + 1) * every
