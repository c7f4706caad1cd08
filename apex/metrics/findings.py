"""Keeps track of a run's findings: which hold now, and which the user has been told of."""

from collections import deque

from apex.config.schema import Config
from apex.metrics.diagnoses import KINDS
from apex.metrics.evidence import IN_A_ROW, Evidence, Report
from apex.metrics.returns import ReturnSampler
from apex.metrics.saved_findings import SavedFindings
from apex.outcome import Finding
from replay_service.data.roster import Roster
from replay_service.stats.series import Series, Stats


class Findings:
    """A finding may come and go. The user is told only when it first comes, and when it first goes."""

    def __init__(self, config: Config, roster: Roster) -> None:
        self._config = config
        self._roster = roster
        self.sampler = ReturnSampler(config, roster)
        self._reports: deque[Report] = deque(maxlen=IN_A_ROW)
        self._largest_reward = 0.0
        self._texts: dict[str, str] = {}  # Of those that hold, by kind.
        self._said: set[str] = set()
        self._said_to_be_over: set[str] = set()

    @property
    def standing(self) -> list[Finding]:
        return [Finding(kind=kind, text=text) for kind, text in self._texts.items()]

    def stats(self) -> Stats:
        return {Series("findings", kind=kind): int(kind in self._texts) for kind in KINDS}

    def state(self) -> SavedFindings:
        return SavedFindings(
            texts=self._texts,
            said=tuple(sorted(self._said)),
            said_to_be_over=tuple(sorted(self._said_to_be_over)),
            largest_reward=self._largest_reward,
            returns=self.sampler.state(),
        )

    def restore(self, saved: SavedFindings, is_same_task: bool) -> None:
        """Returns from another task would say nothing of this one."""
        self._texts = saved.texts
        self._said = set(saved.said)
        self._said_to_be_over = set(saved.said_to_be_over)
        self._largest_reward = saved.largest_reward
        if saved.returns and is_same_task:
            self.sampler.restore(saved.returns)

    def review(self, stats: Stats, report: Report, is_last: bool) -> list[str]:
        """Judge the run anew, and return the lines that the user has yet to see."""
        if self._reports and self._reports[-1]["updates"] == report["updates"]:
            self._reports.pop()
        self._reports.append(report)
        rewards = [value for series, value in stats.items() if series.name == "replay_largest_reward"]
        self._largest_reward = max([self._largest_reward, *rewards])
        returns = self.sampler.state()
        before = self._texts
        self._texts = {}
        for kind, diagnose in KINDS.items():
            can_wait = not (is_last or kind in before)
            run = Evidence(
                self._config, self._roster, [*self._reports], returns, self._largest_reward, can_wait
            )
            if text := diagnose(run):
                self._texts[kind] = f"{text}. See docs/not-learning.md#{kind}"
        new = [kind for kind in self._texts if kind not in self._said]
        over = [kind for kind in before if kind not in self._texts and kind not in self._said_to_be_over]
        self._said.update(new)
        self._said_to_be_over.update(over)
        return [f"the finding {kind} no longer holds" for kind in over] + [
            f"finding: {self._texts[kind]}" for kind in new
        ]
