"""Asks the shards for their counts, which is also how a lost one is noticed."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from apex.metrics.tally import Tally
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from replay_service.stats.series import Stats


class Polls:
    """A silent shard keeps no other from being asked.

    Args:
        then: called whenever all have answered, with the steps that workers had sent when they were asked.

    Attributes:
        asked: when they last were.
    """

    def __init__(self, fleet: Fleet, tally: Tally, then: Callable[[Counter[str]], None]) -> None:
        self._fleet = fleet
        self._tally = tally
        self._then = then
        self._open: set[Process] = set()
        self._sent = Counter[str]()
        self.asked = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._open)

    def ask(self) -> None:
        self.asked = clock.now()
        if not self._open:
            self._sent = self._tally.account.sent.copy()
        for shard in self._fleet.ready("shard"):
            if shard not in self._open:
                self._open.add(shard)
                self._fleet.calls.ask(shard, partial(self._answered, shard), "stats")
        if not self._open:
            self._then(self._sent)

    def _answered(self, shard: Process, stats: Stats | None) -> None:
        self._open.remove(shard)
        if stats is not None:
            self._tally.shards.report(shard.index, stats)
        if not self._open:
            self._then(self._sent)
