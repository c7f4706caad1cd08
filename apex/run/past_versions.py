"""Adds the newest weights to the pool at the set cadence, and hands each version to each worker once."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Future
from typing import Any

from actors.opponents.pool import Member, PastVersion, Pool, Result
from actors.settings import AgentSettings
from apex.checkpoint.manifest import SavedPool, SavedVersion
from apex.metrics.counters import Counters
from apex.runtime.interface import Runtime
from replay_service.messages import Weights

PastWeights = Mapping[int, Mapping[str, Weights]]  # By a version's number.


class PastVersions:
    """The driver holds the pool, so no version is lost with a learner or a worker."""

    def __init__(self, settings: AgentSettings, runtime: Runtime, counters: Counters) -> None:
        self._settings = settings
        self._runtime = runtime
        self._counters = counters
        self._pool = Pool(settings.past_versions)
        self._kept: dict[int, Any] = {}  # By number, a reference to each version that a worker has needed.
        self._copy: Future[Any] | None = None
        self._due = self._after(0)

    def state(self) -> tuple[SavedPool, PastWeights]:
        members = self._pool.members
        versions = [SavedVersion(number=n, rating=one.rating, score=one.score) for n, one in members.items()]
        weights = {number: member.version.weights for number, member in members.items()}
        return SavedPool(versions=versions, rating=self._pool.rating), weights

    def restore(self, saved: SavedPool, weights: PastWeights) -> None:
        """A run that plays no past versions now keeps them all, for a later resume that does."""
        members = [
            Member(PastVersion(version.number, weights[version.number]), version.rating, version.score)
            for version in saved.versions
        ]
        size = self._settings.past_versions if self._settings.past else len(members)
        self._pool = Pool(size, members, saved.rating)
        self._due = self._after(self._counters.env_steps)

    def add_if_due(self, weights: Any) -> None:
        """A copy that fails, or that has not come when the next is due, gives way to that one."""
        counters = self._counters
        if self._settings.past and counters.env_steps >= self._due and counters.updates:
            self._copy = self._runtime.fetch(weights)
            self._due = self._after(counters.env_steps)
        if self._copy is not None and self._copy.done():
            if self._copy.exception() is None:
                self._pool.add(self._copy.result())
            self._copy = None

    def offer(self, newest_known: int) -> tuple[dict[int, float], list[Any]]:
        """Each version's chance of being drawn, and references to those that a worker does not know yet."""
        if not self._settings.past:
            return {}, []
        self._kept = {
            number: self._kept[number] if number in self._kept else self._runtime.keep(member.version)
            for number, member in self._pool.members.items()
        }
        return self._pool.chances(), [kept for number, kept in self._kept.items() if number > newest_known]

    def count(self, results: Iterable[Result]) -> None:
        if self._settings.past:
            self._pool.count(results)
            self._counters.set("pool_versions", len(self._pool.members))
            self._counters.set("pool_rating", self._pool.rating)

    def _after(self, steps: int) -> int:
        every = self._settings.past_every
        return (steps // every + 1) * every
