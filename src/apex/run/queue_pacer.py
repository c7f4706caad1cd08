"""Holds workers back, so that an on-policy learner gets to their steps before they are too old."""

import math
from collections import Counter, deque
from collections.abc import Mapping

from apex.run.pacer import Pacer
from learner.learner import Progress


class QueuePacer(Pacer):
    """Lets at most `max_lag + 1` batches of any policy be queued or on their way.

    The last step of those is then trained on `max_lag` updates after the weights that chose it.

    Args:
        agents: by policy, a first guess at its steps in an environment step.
    """

    def __init__(
        self,
        budget: int | None,
        collected: int,
        *,
        batch: int,
        max_lag: int,
        permit: int,
        agents: Mapping[str, int],
    ) -> None:
        super().__init__(budget, collected)
        self._batch, self._room, self._permit = batch, (max_lag + 1) * batch, permit
        self._agent_steps, self._env_steps = Counter(agents), 1
        self._queued = dict.fromkeys(agents, 0)
        self._updating: deque[Counter[str]] = deque()  # For each update in flight, the steps since its grant.
        self._written_off = Counter[str]()  # Steps that were taken for lost, and have not turned up.

    @property
    def queued(self) -> Mapping[str, int]:
        return self._queued

    def collected_steps(self, granted: int, collected: int, agent_steps: int, inserted: Counter[str]) -> int:
        for counts in (self._agent_steps, *self._updating):
            counts.update(inserted)
        self._env_steps += collected
        self._queued = {policy: steps + inserted[policy] for policy, steps in self._queued.items()}
        return super().collected_steps(granted, collected, agent_steps, inserted)

    def lost_permit(self, granted: int) -> None:
        """Its steps may have been delivered. If they were not, the learner finds that out."""
        super().lost_permit(granted)
        for policy, steps in self._agent_steps.items():
            self._queued[policy] += math.ceil(granted * steps / self._env_steps)

    def unconfirmed(self, steps: Mapping[str, int]) -> None:
        """They too may have been delivered."""
        for policy, count in steps.items():
            self._queued[policy] += count

    def grant_updates(self) -> int:
        if max(self._queued.values()) < (len(self._updating) + 1) * self._batch:
            return 0
        self._updating.append(Counter())
        return 1

    def made_updates(self, granted: int, progress: Progress, stored: Mapping[str, int] = {}) -> None:
        since = self._updating.popleft() if granted else Counter()
        for policy in self._queued:
            # Steps that were only late crowd the queue until some are dropped, which then makes no room.
            turned_up = min(progress.dropped[policy], self._written_off[policy])
            self._written_off[policy] -= turned_up
            self._queued[policy] -= progress.steps[policy] + progress.dropped[policy] - turned_up
            if granted and progress.versions and not progress.steps[policy]:
                # The learner found no batch, so what neither it nor a shard holds was lost.
                held = progress.queued[policy] + stored.get(policy, 0) + since[policy]
                missing = max(self._queued[policy] - held, 0)
                self._queued[policy] -= missing
                self._written_off[policy] += missing

    def _allowed_steps(self) -> float:
        room = min(
            (self._room - steps) * self._env_steps / self._agent_steps[policy]
            for policy, steps in self._queued.items()
        )
        if room - self._collecting >= self._permit:
            return self._permit
        # A rollout is cut short only if nothing else can complete a batch.
        return 0 if self._collecting or max(self._queued.values()) >= self._batch else math.ceil(room)
