"""What depends on how steps reach the learner.

Other code branches on what a flow supplies, not on its class: `keeps_steps`, a feed's `is_fresh`, `Fifo`.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from actors.settings import ActorSettings, EvalSettings, OutsideSettings
from apex.datasets.settings import DataSettings
from learner.feeds.feed import FeedSpec
from learner.learner import Progress
from learner.settings import AlgoSettings, LearnerSettings
from replay_service.data.layout import Layout
from replay_service.data.roster import Roster
from replay_service.data.window import Rule
from replay_service.settings import ReplaySettings

Tables = Sequence[Mapping[str, Layout]]


class CallSizes(NamedTuple):
    """The most work in one call: steps for a worker, and updates for the learner."""

    steps: int
    updates: int


class Pacer:
    """Says how much each side may do now, counting calls in flight. It never blocks.

    Requests and the budget are in environment steps; everything else is in agents' steps.

    Args:
        budget: the most steps to collect, the `collected` ones of earlier processes included.

    Attributes:
        least_request: in a run with very many workers, the steps that make a call worth its cost.
    """

    def __init__(self, budget: int | None, collected: int) -> None:
        self._budget = budget or math.inf
        self.collected = collected
        self._collecting = 0
        self.workers = 1
        self.least_request = 0

    @property
    def warming_up(self) -> bool:
        return False

    @property
    def queued(self) -> Mapping[str, int] | None:
        """By policy, the steps that the learner holds or has yet to fetch. None if shards keep them."""
        return None

    def grant_steps(self) -> int:
        """Reserve a request for one worker, and return its steps; zero means not now."""
        steps = int(max(min(self._allowed_steps(), self._budget - self.collected - self._collecting), 0))
        self._collecting += steps
        return steps

    def collected_steps(self, granted: int, collected: int, agent_steps: int, inserted: Counter[str]) -> int:
        """Settle a request. Return how many of its `agent_steps` earn training."""
        self._collecting -= granted
        self.collected += collected
        return agent_steps

    def grant_updates(self, most: float = math.inf) -> int:
        """Reserve a call of the learner, and return its updates, `most` at most; zero means not now."""
        raise NotImplementedError

    def made_updates(self, granted: int, progress: Progress, stored: Mapping[str, int] = {}) -> None:
        """Settle a call. `stored` is the most that the shards can hold now, by policy."""
        raise NotImplementedError

    def lost_request(self, granted: int) -> None:
        self.collected_steps(granted, 0, 0, Counter())

    def unconfirmed(self, steps: Mapping[str, int]) -> None:
        """A worker was given up with these steps, by policy, which no shard had acknowledged."""

    def restart(self, stored: int) -> None:
        """Replay now holds `stored` live steps, after a resume or the loss of a shard."""

    def _allowed_steps(self) -> float:
        raise NotImplementedError


@dataclass(frozen=True)
class Flow:
    """Supplies the config keys that apply, the sizes, the selectors, the learner's feed and the pacer.

    Attributes:
        store: what holds the steps, in messages.
        keeps_steps: whether a step outlives its first use, so that a checkpoint can hold it.
        budget_key: what a run's length is counted in, for its stop, its schedules and its evaluations.
        why_no_replay: why a resume gets no saved replay back, if it never does.
        implied: the values that this flow gives to keys that it does not use. Setting those is no error.
        lighter_learning: the key to lower when the learner is the bottleneck.
        advice_when_idle: what to do when each side waits for the other, if a setting can cause that.
    """

    store: ClassVar[str]
    keeps_steps: ClassVar[bool]
    budget_key: ClassVar[str] = "env_steps"
    why_no_replay: ClassVar[str | None] = None
    implied: ClassVar[Mapping[str, Any]] = {}
    lighter_learning: ClassVar[str]
    advice_when_idle: ClassVar[str | None] = None

    algo: AlgoSettings
    actors: ActorSettings
    replay: ReplaySettings
    data: DataSettings
    learner: LearnerSettings
    eval: EvalSettings
    outside: OutsideSettings

    def unused(self) -> dict[str, str]:
        """The keys that cannot apply, each with the key that rules it out."""
        raise NotImplementedError

    def check(self, roster: Roster, env_steps: float) -> None:
        """Refuse settings under which nothing could be learnt, and warn of wasteful ones."""
        raise NotImplementedError

    @property
    def is_paced(self) -> bool:
        """Whether workers and the learner wait for each other."""
        return True

    @property
    def ratio(self) -> float | None:
        """The steps to train on for each one collected, if the user chooses that."""
        return None

    @property
    def resets_at_once(self) -> bool:
        """Whether an environment must start its next episode within the step that ends one."""
        return False

    @property
    def response_steps(self) -> float:
        """About how many steps are collected before the policy has followed a change in the rewards."""
        raise NotImplementedError

    def steps_trained(self, collected: float) -> float:
        """How many steps are trained on, in a run that collects so many."""
        raise NotImplementedError

    def request_turns(self, affordable: int) -> int:
        """The most steps of each environment in a request, where `affordable` make a good message."""
        raise NotImplementedError

    def busy_workers(self, roster: Roster) -> float:
        """How many workers can collect at a time."""
        return math.inf

    def table_steps(self, roster: Roster) -> int | None:
        """The capacity of every table of live steps, unless `replay.capacity` is shared out among them."""
        return None

    def selectors(self) -> tuple[Rule, ...]:
        """How a shard draws each part of a batch."""
        raise NotImplementedError

    def batch_parts(self) -> tuple[int, ...]:
        """A batch's items, by kind of draw."""
        return (self.learner.batch_size,)

    def feed(self, tables: Tables, batches: int) -> FeedSpec:
        """The learner's feed, which may fetch `batches` at a time."""
        raise NotImplementedError

    def pacer(
        self, budget: int | None, collected: int, roster: Roster, tables: Tables, calls: CallSizes
    ) -> Pacer:
        raise NotImplementedError
