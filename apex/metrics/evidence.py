"""All that a finding may rest on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from actors.settings import EvalEnvSettings
from apex.config.schema import Config
from apex.metrics.comparing import Sample
from apex.metrics.saved_findings import Returns
from replay_service.data.roster import Roster

Report = Mapping[str, float]
_T = TypeVar("_T")

IN_A_ROW = 3  # Reports or evaluations that must agree, while a run can wait for more.
ENOUGH_EPISODES = 8
_LEAST_PATIENCE = 10_000  # Steps; offline, updates.
_MOST_PATIENCE = 500_000


@dataclass(frozen=True)
class Evidence:
    """A run as it stands.

    Attributes:
        reports: the latest few, oldest first. There is at least one, and each follows more updates.
        largest_reward: the size of the largest reward that replay has taken in.
        can_wait: the run goes on, and does not have this finding yet. So it may ask for more proof.
    """

    config: Config
    roster: Roster
    reports: Sequence[Report]
    returns: Returns
    largest_reward: float
    can_wait: bool

    @property
    def report(self) -> Report:
        return self.reports[-1]

    @property
    def has_had_time(self) -> bool:
        """Learning often starts late, so a run is not judged by its returns before half of its budget."""
        patience = min(max((self.config.budget or float("inf")) / 2, _LEAST_PATIENCE), _MOST_PATIENCE)
        return not self.can_wait or self.report[self.config.budget_key] >= patience

    @property
    def random_play(self) -> Sample:
        """The best stand-in for random play's returns in training. It is empty if there is none."""
        samples = () if self.returns.has_changed else (self.returns.random, self.returns.first)
        return next((sample for sample in samples if len(sample) >= ENOUGH_EPISODES), [])

    @property
    def random_evaluation(self) -> Sample:
        """The same for an evaluation's episodes. Training usually has more of them than a baseline has."""
        baseline = (
            self.returns.random_baseline if len(self.returns.random_baseline) >= ENOUGH_EPISODES else []
        )
        return max(baseline, self.random_play if self.evaluates_as_it_trains else [], key=len)

    @property
    def training(self) -> Sample:
        """The last quarter of the training episodes. It is empty if they say nothing of skill."""
        returns = self.returns
        if self._is_self_play or len(returns.later) < ENOUGH_EPISODES:
            return []
        return returns.later[-max(returns.later_count // 4, ENOUGH_EPISODES) :]

    @property
    def evaluations(self) -> Sequence[Sample]:
        """The latest ones, unless they say nothing of skill."""
        return [] if self._is_self_play and self.config.eval.opponent is None else self.returns.evaluations

    @property
    def evaluates_as_it_trains(self) -> bool:
        """Whether random play would score in an evaluation what it scores in training.

        Against a random opponent it takes each seat in turn, and so scores the mean of all seats.
        """
        settings = self.config.eval
        if settings.opponent is not None and (settings.opponent != "random" or self.config.agents.fixed):
            return False
        is_cut_off = self.report.get("episode_length", 0) > settings.max_steps
        return settings.env == EvalEnvSettings() and not is_cut_off

    def lasts(self, holds: Callable[[_T], bool], latest: Sequence[_T]) -> bool:
        """Whether something holds for enough of the latest reports or evaluations to be no passing dip."""
        count = IN_A_ROW if self.can_wait else 1
        return len(latest) >= count and all(map(holds, latest[-count:]))

    @property
    def _is_self_play(self) -> bool:
        return bool(self.config.agents.past) or not self.returns.is_one_side


def figures(report: Report, name: str) -> list[float]:
    """One of the learner's figures, for each policy that reports it."""
    by_policy = [value for key, value in report.items() if key.startswith(f"{name}/")]
    return by_policy or ([report[name]] if name in report else [])
