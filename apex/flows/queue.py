"""On-policy: the learner trains on each step once, before it is too old."""

import math
import warnings
from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass

from apex.flows.flow import CallSizes, Flow, Pacer, Tables
from apex_plumbing.sections import ConfigError
from learner.feeds.feed import FeedSpec
from learner.feeds.queue import QueueFeedSpec
from learner.learner import Progress
from replay_service.data.roster import Roster
from replay_service.data.window import Rule
from replay_service.settings import ReplaySettings

_RESPONSE_BATCHES = 4


@dataclass(frozen=True)
class QueueFlow(Flow):
    """`rollout` and `max_lag` are those of the algorithm's `OnPolicy`."""

    store = "the queue"
    keeps_steps = False
    why_no_replay = "an on-policy algorithm keeps none"
    implied = {
        "replay.prioritized": False,
        "replay.warmup": 0,
        "replay.compress": False,
        "replay.sampling": "independent",
        "replay.hindsight": 0,
        "checkpoint.replay": False,
    }
    lighter_learning = "algo.epochs"
    advice_when_idle = "raise algo.max_lag or learner.batch_size"

    rollout: int
    max_lag: int

    def __str__(self) -> str:
        return "queue"

    def unused(self) -> dict[str, str]:
        replay = [f"replay.{key}" for key in ReplaySettings.model_fields if key != "shards"]
        return dict.fromkeys([*replay, "learner.prefetch", "checkpoint.replay"], "algo.name")

    def check(self, roster: Roster, env_steps: float) -> None:
        if (steps := self._request_steps(roster)) > self._room:
            raise ConfigError(
                f"a worker's rollouts (algo.rollout x actors.envs x agents) are {steps} steps; "
                f"only {self._room} may be queued ((algo.max_lag + 1) x learner.batch_size): "
                "lower the first or raise the second"
            )
        if self.max_lag == 0 and self.outside.address:
            raise ConfigError(
                "algo.max_lag=0 cannot go with outside.address: steps are under way during each update"
            )
        if self.max_lag == 0 and self.learner.batch_size % self.actors.envs:
            warnings.warn(
                "with algo.max_lag=0, steps left over from a batch are dropped: "
                "make learner.batch_size a multiple of actors.envs",
                stacklevel=3,
            )
        if self.actors.count != "auto" and self.actors.count > (busy := self.busy_workers(roster)):
            warnings.warn(
                f"only {busy} of {self.actors.count} workers can collect at a time: "
                "raise learner.batch_size or algo.max_lag, or lower algo.rollout or actors.envs",
                stacklevel=3,
            )
        if env_steps * max(roster.acting_at_once.values()) < self.learner.batch_size:
            warnings.warn(
                f"stop.env_steps ({env_steps}) is within learner.batch_size, so nothing will be learnt",
                stacklevel=3,
            )

    @property
    def resets_at_once(self) -> bool:
        """With no lag allowed, a step left over from a request would be too old for the next batch."""
        return self.max_lag == 0

    @property
    def response_steps(self) -> float:
        return _RESPONSE_BATCHES * self.learner.batch_size

    def steps_trained(self, collected: float) -> float:
        return collected

    def request_turns(self, affordable: int) -> int:
        return self.rollout

    def busy_workers(self, roster: Roster) -> float:
        return max(self._room // self._request_steps(roster), 1)

    def table_steps(self, roster: Roster) -> int:
        """Any one shard can hold all that may be queued, and a request more."""
        return self._room + self._request_steps(roster)

    def selectors(self) -> tuple[Rule, ...]:
        return ("fifo",)

    def feed(self, tables: Tables, batches: int) -> FeedSpec:
        policies = [policy for table in tables for policy in table]
        return QueueFeedSpec(policies, self.learner.batch_size, self.max_lag)

    def pacer(
        self, budget: int | None, collected: int, roster: Roster, tables: Tables, calls: CallSizes
    ) -> Pacer:
        return QueuePacer(
            budget,
            collected,
            batch=self.learner.batch_size,
            max_lag=self.max_lag,
            request=calls.steps,
            agents=roster.acting_at_once,
        )

    @property
    def _room(self) -> int:
        """The steps of one policy that may be queued."""
        return (self.max_lag + 1) * self.learner.batch_size

    def _request_steps(self, roster: Roster) -> int:
        return self.rollout * self.actors.envs * max(roster.acting_at_once.values())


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
        request: int,
        agents: Mapping[str, int],
    ) -> None:
        super().__init__(budget, collected)
        self._batch = batch
        self._room = (max_lag + 1) * batch
        self._request = request
        self._agent_steps = Counter(agents)
        self._env_steps = 1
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

    def lost_request(self, granted: int) -> None:
        """Its steps may have been delivered. If they were not, the learner finds that out."""
        super().lost_request(granted)
        for policy, steps in self._agent_steps.items():
            self._queued[policy] += math.ceil(granted * steps / self._env_steps)

    def unconfirmed(self, steps: Mapping[str, int]) -> None:
        """They too may have been delivered."""
        for policy, count in steps.items():
            self._queued[policy] += count

    def grant_updates(self, most: float = math.inf) -> int:
        if most < 1 or max(self._queued.values()) < (len(self._updating) + 1) * self._batch:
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
        if room - self._collecting >= self._request:
            return self._request
        # A rollout is cut short only if nothing else can complete a batch.
        return 0 if self._collecting or max(self._queued.values()) >= self._batch else math.ceil(room)
