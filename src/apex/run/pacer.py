"""Keeps steps trained on in proportion to steps collected."""

import math
from collections import Counter
from collections.abc import Mapping

from learner.learner import Progress

_TOLERANCE = 0.03  # How far collection may lead, as a share of the steps since the warm-up.


class Pacer:
    """Says how much each side may do now, counting calls in flight. It never blocks.

    Permits and the budget are in environment steps; everything else is in agents' steps.

    Args:
        budget: the most steps to collect, the `collected` ones of earlier processes included.
    """

    def __init__(self, budget: int | None, collected: int) -> None:
        self._budget, self.collected, self._collecting = budget or math.inf, collected, 0
        self.workers = 1

    @property
    def warming_up(self) -> bool:
        return False

    @property
    def queued(self) -> Mapping[str, int]:
        """On-policy, by policy: the steps that the learner holds or has yet to fetch."""
        return {}

    def grant_steps(self) -> int:
        """Reserve a permit for one worker, and return its steps; zero means not now."""
        steps = int(max(min(self._allowed_steps(), self._budget - self.collected - self._collecting), 0))
        self._collecting += steps
        return steps

    def collected_steps(self, granted: int, collected: int, agent_steps: int, inserted: Counter[str]) -> int:
        """Settle a permit. Return how many of its `agent_steps` earn training."""
        self._collecting -= granted
        self.collected += collected
        return agent_steps

    def grant_updates(self) -> int:
        """Reserve a call of the learner, and return its updates; zero means not now."""
        raise NotImplementedError

    def made_updates(self, granted: int, progress: Progress, stored: Mapping[str, int] = {}) -> None:
        """Settle a call. `stored` is the most that the shards can hold now, by policy."""
        raise NotImplementedError

    def lost_permit(self, granted: int) -> None:
        self.collected_steps(granted, 0, 0, Counter())

    def unconfirmed(self, steps: Mapping[str, int]) -> None:
        """A worker was given up with these steps, by policy, which no shard had acknowledged."""

    def restart(self, stored: int) -> None:
        """Replay now holds `stored` steps, after a resume or the loss of a shard."""

    def _allowed_steps(self) -> float:
        raise NotImplementedError


class RatioPacer(Pacer):
    """The learner never runs ahead of the ratio. The workers may, by `lead` steps at most.

    Args:
        ratio: steps trained on per step collected after the warm-up; None lets both sides run free.
        envs: environments per worker. Permits are multiples of it, but for the budget's last.
        agents: a first guess at the agents' steps in an environment step.
        block: the most updates in one call.
        update_steps: a first guess at the steps in one update, where padding does not count.
    """

    def __init__(
        self,
        budget: int | None,
        collected: int,
        *,
        ratio: float | None,
        warmup: int,
        envs: int,
        agents: int,
        largest_permit: int,
        block: int,
        update_steps: float,
    ) -> None:
        super().__init__(budget, collected)
        self._ratio, self._warmup, self._envs, self._largest_permit = ratio, warmup, envs, largest_permit
        self._block, self._update_steps, self._updating = block, update_steps, 0
        self._agent_steps, self._env_steps = agents, 1
        self.restart(0)

    def restart(self, stored: int) -> None:
        """Updates that were owed are let go, and what the warm-up lacks earns none."""
        self._stored, self._due, self.trained = stored, min(stored - self._warmup, 0), 0

    @property
    def warming_up(self) -> bool:
        return self._due + self._collecting * self._agents < 0

    def collected_steps(self, granted: int, collected: int, agent_steps: int, inserted: Counter[str]) -> int:
        super().collected_steps(granted, collected, agent_steps, inserted)
        self._agent_steps += agent_steps
        self._env_steps += collected
        self._stored += inserted.total()
        self._due += agent_steps
        return min(max(self._due, 0), agent_steps)

    def grant_updates(self) -> int:
        updates = self._owed()
        if updates < self._block and self._updating:
            return 0  # The learner is busy, so wait for a full call's worth.
        self._updating += updates
        return updates

    def made_updates(self, granted: int, progress: Progress, stored: Mapping[str, int] = {}) -> None:
        self._updating -= granted
        self.trained += progress.steps.total()
        if progress.updates:
            self._update_steps = progress.steps.total() / progress.updates

    @property
    def _agents(self) -> float:
        return self._agent_steps / self._env_steps

    def _allowed_steps(self) -> float:
        granted = self._due / self._agents + self._collecting  # Below zero in the warm-up.
        if granted < 0:
            return self._permit(-granted / self.workers)
        if self._ratio is None:
            return self._permit(self._largest_permit / 4)
        lead = self._lead(self._ratio)
        steps = self._permit(lead / (2 * self.workers))
        # Steps can wait in the workers for their lookahead, so training may be unable to start.
        stuck = not (self._collecting or self._updating or self._owed())
        return steps if stuck or granted + steps - self.trained / self._ratio / self._agents <= lead else 0

    def _owed(self) -> int:
        if self._stored < max(self._warmup, 1):
            return 0
        if self._ratio is None:
            return self._block
        steps = self._ratio * self._due - self.trained
        return min(max(int(steps / self._update_steps) - self._updating, 0), self._block)

    def _lead(self, ratio: float) -> float:
        """Enough to keep two calls of the learner and every worker busy; more as the run grows."""
        learner = 2 * self._block * self._update_steps / ratio / self._agents
        least = max(1.5 * learner, self.workers * self._envs)
        most = learner + 2 * self.workers * self._largest_permit
        return max(least, min(_TOLERANCE * self._due / self._agents, most))

    def _permit(self, steps: float) -> int:
        return min(max(int(steps // self._envs), 1) * self._envs, self._largest_permit)
