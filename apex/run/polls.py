"""Asks the shards for their counts, which is also how a lost one is noticed."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from apex.metrics.counters import Counters
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from replay_service.stats.series import Stats


class Polled(NamedTuple):
    """Every shard has answered. When they were asked, the workers had `sent` these steps, by policy."""

    sent: Counter[str]


class Polls:
    """A silent shard keeps no other from being asked.

    Attributes:
        asked: when the shards were last asked.
    """

    def __init__(self, fleet: Fleet, counters: Counters) -> None:
        self._fleet = fleet
        self._counters = counters
        self._open: set[Process] = set()
        self._sent = Counter[str]()
        self.asked = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def ask(self) -> Polled | None:
        """With no shard to ask, the poll is over at once."""
        self.asked = clock.now()
        if not self._open:
            self._sent = self._counters.account.sent.copy()
        for shard in self._fleet.ready("shard"):
            if shard not in self._open:
                self._open.add(shard)
                self._fleet.calls.ask(shard, partial(self._answered, shard), "stats")
        return None if self._open else Polled(self._sent)

    def _answered(self, shard: Process, stats: Stats | None) -> Polled | None:
        self._open.remove(shard)
        if stats is not None:
            self._counters.shards.report(shard.index, stats)
        return None if self._open else Polled(self._sent)
