"""Has the evaluator score each of `eval.baselines` once, before training begins."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from actors.collect_stats import CollectStats
from apex.checkpoint.manifest import SavedPlay
from apex.config.schema import Config
from apex.metrics.counters import Counters
from apex.plan.deadlines import Deadlines
from apex.runtime.calls import Process
from apex.runtime.fleet import Fleet
from apex_plumbing.printable import one_line
from apex_plumbing.seeds import derive_seed


class Scored(NamedTuple):
    """A baseline has played all its episodes."""

    name: str
    play: SavedPlay

    @property
    def description(self) -> str:
        means = [("return", self.play.mean_return), *self.play.info.items()]
        shown = ", ".join(f"{key} {mean:,.5g}" for key, mean in means)
        return one_line(f"baseline {self.name}: {shown}")


class Baselines:
    """Each call plays for a moment, so that a slow baseline is not taken for a hung one.

    Args:
        episodes: the digest of the episodes that they play.

    Attributes:
        busy: a call is open.
    """

    def __init__(
        self, config: Config, episodes: str, deadlines: Deadlines, fleet: Fleet, counters: Counters
    ) -> None:
        self._names = config.eval.baselines
        self._seed = derive_seed(config.baseline_seed, "eval")
        self._episodes = episodes
        self._deadlines = deadlines
        self._fleet = fleet
        self._counters = counters
        self.busy = False
        self._plays: dict[str, SavedPlay] = {}
        self._midway: Process | None = None  # The evaluator that has begun the next baseline's episodes.

    def state(self) -> dict[str, SavedPlay]:
        return {str(name): self._plays[name] for name in self._names if name in self._plays}

    def restore(self, kept: Mapping[str, SavedPlay]) -> None:
        self._keep(kept)

    @property
    def unscored(self) -> list[str]:
        return [name for name in self._names if name not in self._plays]

    def request(self) -> None:
        evaluators = self._fleet.ready("evaluator")
        if self.busy or not evaluators:
            return
        [evaluator] = evaluators
        name = self.unscored[0]
        if evaluator is self._midway:
            call = evaluator.core.call("go_on", self._deadlines.part)
        else:
            call = evaluator.core.call("evaluate_baseline", name, self._seed, self._deadlines.part)
        self.busy = True
        self._midway = evaluator
        self._fleet.calls.watch(evaluator, call, partial(self._answered, name), self._deadlines.evaluation)

    def _answered(self, name: str, stats: CollectStats | None) -> Scored | None:
        self.busy = False
        if stats is None:
            return None
        self._midway = None
        self._keep({name: SavedPlay.of(stats, self._episodes)})
        return Scored(name, self._plays[name])

    def _keep(self, plays: Mapping[str, SavedPlay]) -> None:
        self._plays |= plays
        if "random" in plays:
            self._counters.findings.sampler.scored_random(plays["random"].returns)
        self._counters.baselines = {name: play.mean_return for name, play in self.state().items()}
