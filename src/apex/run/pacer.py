"""Keeps steps trained on in proportion to steps collected."""

import math

_TOLERANCE = 0.03  # How far collection may lead, as a share of the steps since the warm-up.


class Pacer:
    """Says how much each side may do now, counting calls in flight. It never blocks.

    The learner never runs ahead of the ratio. The workers may, by `lead` steps at most.

    Args:
        ratio: steps trained on per step collected after the warm-up; None lets both sides run free.
        budget: the most steps to grant.
        envs: environments per worker. Permits are multiples of it, but for the budget's last.
        block: the most updates in one call.
        update_steps: steps in one update; for sequences a first guess, since padding is not counted.
    """

    def __init__(
        self,
        *,
        ratio: float | None,
        warmup: int,
        budget: int | None,
        workers: int,
        envs: int,
        largest_permit: int,
        block: int,
        update_steps: float,
    ) -> None:
        self._ratio, self._warmup, self._budget = ratio, warmup, budget or math.inf
        self._workers, self._envs, self._largest_permit = workers, envs, largest_permit
        self._block, self._update_steps = block, update_steps
        self.collected = self.inserted = self.trained = 0
        self._collecting = self._updating = 0  # Steps and updates in flight.

    @property
    def warm(self) -> bool:
        return self.inserted >= max(self._warmup, 1)

    @property
    def granted(self) -> int:
        return self.collected + self._collecting

    def grant_steps(self) -> int:
        """Reserve a permit for one worker, and return its steps; zero means not now."""
        warming = (self._warmup - self.granted) / self._workers
        if self._ratio is None:
            steps = self._permit(warming if warming > 0 else self._largest_permit / 4)
        elif warming > 0:
            steps = self._permit(warming)
        else:
            lead = self._lead(self._ratio)
            steps = self._permit(lead / (2 * self._workers))
            ahead = self.granted + steps - self._warmup - self.trained / self._ratio
            # Steps can wait in the workers for their lookahead, so training may be unable to start.
            stuck = not (self._collecting or self._updating or self._owed())
            if ahead > lead and not stuck:
                return 0
        steps = int(min(steps, self._budget - self.granted))
        self._collecting += steps
        return steps

    def grant_updates(self) -> int:
        """Reserve a call of the learner, and return its updates; zero means not now."""
        updates = self._owed()
        if updates < self._block and self._updating:
            return 0  # The learner is busy, so wait for a full call's worth.
        self._updating += updates
        return updates

    def collected_steps(self, granted: int, collected: int, inserted: int) -> None:
        self._collecting -= granted
        self.collected += collected
        self.inserted += inserted

    def made_updates(self, updates: int, steps: int) -> None:
        self._updating -= updates
        self.trained += steps
        if updates:
            self._update_steps = steps / updates

    def _owed(self) -> int:
        if not self.warm:
            return 0
        if self._ratio is None:
            return self._block
        steps = self._ratio * (self.collected - self._warmup) - self.trained
        return min(max(int(steps / self._update_steps) - self._updating, 0), self._block)

    def _lead(self, ratio: float) -> float:
        """Enough to keep two calls of the learner and every worker busy; more as the run grows."""
        learner = 2 * self._block * self._update_steps / ratio
        least = max(1.5 * learner, self._workers * self._envs)
        most = learner + 2 * self._workers * self._largest_permit
        return max(least, min(_TOLERANCE * (self.collected - self._warmup), most))

    def _permit(self, steps: float) -> int:
        return min(max(int(steps // self._envs), 1) * self._envs, self._largest_permit)
