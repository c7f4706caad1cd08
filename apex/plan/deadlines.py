"""How long each wait of a run may take. Slow is not hung, so they allow for what the check measured."""

from dataclasses import dataclass

from actors.evaluator import MOST_ENVS
from apex.config.schema import Config
from apex.trial import SLOW, Pace

_AUTOSCALER = 30.0  # Deadlines that a new machine may take to arrive.
_COMPILING_SECONDS = 120.0
_MARGIN = 3.0  # Times what was measured.


@dataclass(frozen=True)
class Deadlines:
    """All are in seconds."""

    config: Config
    pace: Pace

    @property
    def base(self) -> float:
        return self.config.faults.deadline_seconds

    @property
    def link(self) -> float:
        """For a shard's answer to a worker or the learner. The loop gives a shard up before they do."""
        return 0.6 * self.base

    @property
    def stall(self) -> float:
        """For progress, while everyone answers. It outlasts the replacement of a silent shard."""
        return 2 * self.base

    @property
    def grace(self) -> float:
        """For what a run that has been told to stop can do without."""
        return min(self.base, 10.0)

    @property
    def callback(self) -> float:
        return 2 * SLOW * self.base

    @property
    def idle(self) -> float:
        """For the next message of a simulator that has connected from outside."""
        return 2 * SLOW * self.base

    @property
    def reading(self) -> float:
        """For an episode of a dataset, or a chunk of its episodes."""
        return SLOW * self.base

    def room(self, autoscaled: bool) -> float:
        return (_AUTOSCALER if autoscaled else SLOW) * self.base

    def build(self, role: str) -> float:
        return max(SLOW * self.base, _MARGIN * self._envs(role) * self.pace.build)

    def call(self, role: str) -> float:
        """For one who has environments, that is one step of them all, taken one by one."""
        if role == "shard":
            return self.base / 2
        return max(self.base, _MARGIN * self._envs(role) * max(self.pace.reset, self.pace.step))

    def training(self, *, is_first: bool, may_compile: bool) -> float:
        if may_compile:
            return max(SLOW * self.base, _COMPILING_SECONDS)
        return (SLOW if is_first else 1) * self.base

    @property
    def part(self) -> float:
        """How long the evaluator plays in one call."""
        return min(self.base / 4, 1.0)

    @property
    def evaluation(self) -> float:
        """For one such call."""
        return SLOW * self.base + self.call("evaluator")

    @property
    def overtime(self) -> float:
        """For the evaluations of a run that has been told to stop."""
        return SLOW * self.base

    def _envs(self, role: str) -> int:
        counts = {"worker": self.config.actors.envs, "evaluator": min(self.config.eval.episodes, MOST_ENVS)}
        return counts.get(role, 0)
