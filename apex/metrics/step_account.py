"""Finds the steps that were collected and never stored."""

from collections import Counter
from collections.abc import Hashable, Mapping
from itertools import accumulate

from apex.metrics.shard_totals import LIVE_ADDED, ShardTotals

_ADDED: tuple[str, ...] = (LIVE_ADDED,)
_DRAINED: tuple[str, ...] = ("replay_steps_sampled_total", "replay_steps_evicted_unseen_total")


class StepAccount:
    """Nobody has to report a loss: what has left the workers, and is in no shard's count, is lost.

    All amounts are agents' live steps since this process began, by policy.

    Args:
        agents: by policy, how many act at once. Steps of no known policy are shared out by that.

    Attributes:
        sent: the steps that shards have acknowledged, and those that lost workers still held.
    """

    def __init__(self, shards: ShardTotals, agents: Mapping[str, int]) -> None:
        self._shards = shards
        self._agents = agents
        self.sent = Counter[str]()
        self._unsent = Counter[Hashable]()  # The steps that each worker still holds, of all policies.
        self._before_resume = {names: Counter[str]() for names in (_ADDED, _DRAINED)}
        self._never_added = Counter[str]()
        self._never_trained = Counter[str]()

    @property
    def unstored(self) -> int:
        """The further steps that would be lost if the run ended now and no shard reported again."""
        known = self._reported(_ADDED).total() + self._never_added.total()
        return max(self._unsent.total() + self.sent.total() - known, 0)

    def resume(self, unstored: int) -> None:
        """Call this once the shards' totals have been restored from the checkpoint."""
        self._shards.count_lost(0, self._shared_out(unstored))
        self._before_resume = {names: self._shards.by_policy(names) for names in self._before_resume}

    def added_again(self, steps: Counter[str]) -> None:
        """A shard has taken these saved steps, which no worker sent to it."""
        self._before_resume[_ADDED].update(steps)

    def collected(self, worker: Hashable, steps: int, inserted: Counter[str]) -> None:
        self._unsent[worker] += steps - inserted.total()
        self.sent.update(inserted)

    def emptied(self, worker: Hashable) -> None:
        """The worker has sent all its steps. Any rest is moves of a turn-based game that got no outcome."""
        del self._unsent[worker]

    def give_up(self, worker: Hashable) -> dict[str, int]:
        """Return a lost worker's steps. They count as sent, since a shard may have some unacknowledged."""
        held = self._shared_out(self._unsent.pop(worker, 0))
        self.sent.update(held)
        return held

    def give_up_all(self) -> None:
        for worker in list(self._unsent):
            self.give_up(worker)

    def check(self, sent: Counter[str]) -> None:
        """Call this once every shard has reported since `sent` was copied."""
        self._count_lost(self._never_added, sent - self._reported(_ADDED))

    def check_queue(self, sent: Counter[str], expected: Counter[str]) -> None:
        """On-policy, a step that left its shard is lost too, unless the learner has it or will get it."""
        self._count_lost(self._never_trained, (self._reported(_DRAINED) & sent) - expected)

    def _reported(self, names: tuple[str, ...]) -> Counter[str]:
        return self._shards.by_policy(names) - self._before_resume[names]

    def _count_lost(self, counted: Counter[str], found: Counter[str]) -> None:
        """Steps on their way make `found` too low, never too high, so the counter need never fall."""
        new = found - counted
        counted.update(new)
        self._shards.count_lost(0, new)

    def _shared_out(self, steps: int) -> dict[str, int]:
        total = sum(self._agents.values())
        ends = [0, *(steps * agents // total for agents in accumulate(self._agents.values()))]
        return {policy: ends[place + 1] - ends[place] for place, policy in enumerate(self._agents)}
