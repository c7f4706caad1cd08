"""Off-policy: shards keep steps, and the learner trains on each about `replay.samples_per_insert` times."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping

import numpy as np

from apex.flows.flow import CallSizes, Flow, Pacer, Tables
from apex_plumbing.sections import ConfigError
from learner.feeds.feed import FeedSpec
from learner.feeds.replay import ReplayFeedSpec
from learner.learner import Progress
from replay_service.data.roster import Roster
from replay_service.data.window import Rule

_TOLERANCE = 0.03  # How far collection may lead, as a share of the steps since the warm-up.
_RESPONSE_UPDATES = 1000  # Values take about so many to follow a change.
_USUAL_RATIO = 32


class ReplayFlow(Flow):
    store = "replay"
    keeps_steps = True
    lighter_learning = "replay.samples_per_insert"

    def __str__(self) -> str:
        return "prioritized replay" if self.replay.prioritized else "uniform replay"

    def unused(self) -> dict[str, str]:
        if self.replay.prioritized:
            return {}
        return dict.fromkeys(["replay.alpha", "replay.beta"], "replay.prioritized")

    def check(self, roster: Roster, env_steps: float) -> None:
        replay = self.replay
        if replay.capacity != "auto" and replay.capacity < replay.warmup:
            both = f"replay.warmup ({replay.warmup}) is above replay.capacity ({replay.capacity})"
            raise ConfigError(f"{both}, so learning could never start")
        if self.learner.batch_size < (kinds := len(self.selectors())):
            raise ConfigError(f"learner.batch_size should be at least {kinds}, one for each kind of draw")
        if replay.compress and not any(spec.images for spec in roster.specs.values()):
            # No error, since a preset that turns it on may be given another environment.
            warnings.warn(
                "replay.compress has no effect: it compresses images, and the observation holds none",
                stacklevel=3,
            )
        if self.data.path is not None:
            self._check_share()
        if env_steps * max(roster.acting_at_once.values()) <= replay.warmup:
            warnings.warn(
                f"stop.env_steps ({env_steps}) is within replay.warmup, so nothing will be learnt",
                stacklevel=3,
            )

    @property
    def is_paced(self) -> bool:
        return self.ratio is not None

    @property
    def ratio(self) -> float | None:
        return self.replay.samples_per_insert

    @property
    def response_steps(self) -> float:
        return _RESPONSE_UPDATES * self.learner.batch_size / (self.ratio or _USUAL_RATIO)

    def steps_trained(self, collected: float) -> float:
        return max(collected - self.replay.warmup, 1) * (self.ratio or math.inf)

    def request_turns(self, affordable: int) -> int:
        return affordable

    def selectors(self) -> tuple[Rule, ...]:
        draws = self.algo.draws() if self.replay.prioritized else (0,)
        return tuple(draw * self.replay.alpha if draw else "uniform" for draw in draws)

    def feed(self, tables: Tables, batches: int) -> FeedSpec:
        exponent = self.algo.importance_exponent
        return ReplayFeedSpec(
            len(tables), batches, self.batch_parts(), self.replay.beta, exponent, self._recorded_parts()
        )

    def pacer(
        self, budget: int | None, collected: int, roster: Roster, tables: Tables, calls: CallSizes
    ) -> Pacer:
        item_steps = sum(layout.slots * layout.window.steps for table in tables for layout in table.values())
        return RatioPacer(
            budget,
            collected,
            ratio=self.ratio,
            warmup=self.replay.warmup,
            envs=self.actors.envs,
            agents=1 if roster.turn_based else sum(roster.acting_at_once.values()),
            largest_request=calls.steps,
            block=calls.updates,
            update_steps=self.learner.batch_size * item_steps,
            holds_workers=self.outside.address is None or self.outside.wait,
        )

    def batch_parts(self) -> tuple[int, ...]:
        kinds = len(self.selectors())
        parts = [self.learner.batch_size // kinds] * kinds
        parts[kinds // 2] += self.learner.batch_size % kinds
        return tuple(parts)

    def _recorded_parts(self) -> tuple[int, ...]:
        """Those of them that come from the dataset."""
        if self.data.path is None:
            return ()
        ends = np.round(np.cumsum(self.batch_parts()) * self.data.share).astype(int)
        return tuple(np.diff(ends, prepend=0).tolist())

    def _check_share(self) -> None:
        share = f"data.share={self.data.share:g}"
        batch = f"a batch of {self.learner.batch_size} (learner.batch_size)"
        where = (
            batch
            if len(self.batch_parts()) == 1
            else f"one of the {len(self.batch_parts())} parts of {batch}"
        )
        if not all(self._recorded_parts()):
            raise ConfigError(f"{share} leaves no recorded step in {where}; raise either")
        if not np.subtract(self.batch_parts(), self._recorded_parts()).all():
            raise ConfigError(
                f"{share} leaves no live step in {where}; to learn from the dataset alone, set actors.count=0"
            )


class RatioPacer(Pacer):
    """The learner never runs ahead of the ratio. The workers may, by `lead` steps at most.

    Args:
        ratio: steps trained on per step collected after the warm-up; None lets both sides run free.
        envs: environments per worker. Requests are multiples of it, but for the budget's last.
        agents: a first guess at the agents' steps in an environment step.
        block: the most updates in one call.
        update_steps: a first guess at the steps in one update, where padding does not count.
        holds_workers: with False, the ratio holds back only the learner.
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
        largest_request: int,
        block: int,
        update_steps: float,
        holds_workers: bool = True,
    ) -> None:
        super().__init__(budget, collected)
        self._ratio = ratio
        self._warmup = warmup
        self._envs = envs
        self._largest_request = largest_request
        self._block = block
        self._update_steps = update_steps
        self._holds_workers = holds_workers
        self._updating = 0
        self._agent_steps = agents
        self._env_steps = 1
        self.restart(0)

    def restart(self, stored: int) -> None:
        """Updates that were owed are let go, and what the warm-up lacks earns none."""
        self._stored = stored
        self._due = min(stored - self._warmup, 0)
        self.trained = 0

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

    def grant_updates(self, most: float = math.inf) -> int:
        updates = self._owed()
        if updates < self._block and self._updating:
            return 0  # The learner is busy, so wait for a full call's worth.
        updates = int(min(updates, most))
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
            return self._request(-granted / self.workers)
        if self._ratio is None or not self._holds_workers:
            return self._request(self._largest_request / 4)
        lead = self._lead(self._ratio)
        steps = self._request(lead / (2 * self.workers))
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
        least = max(1.5 * learner, self.workers * max(self._envs, 2 * self.least_request))
        most = learner + 2 * self.workers * self._largest_request
        return max(least, min(_TOLERANCE * self._due / self._agents, most))

    def _request(self, steps: float) -> int:
        usual = min(max(int(steps // self._envs), 1) * self._envs, self._largest_request)
        return max(usual, math.ceil(self.least_request / self._envs) * self._envs)
