"""How a run can end."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypedDict

from apex_plumbing.redaction import redacted

_TIE = 1e-9  # Zero-sum self-play scores zero, give or take rounding, and its latest agent is its best.
_ROUNDING = 1e-6  # A budget that is spent exactly, in float32, may seem overspent by this share.


class Finding(TypedDict):
    """Something that is wrong with a run. The text gives the evidence, and the key to turn."""

    kind: str
    text: str


@dataclass(frozen=True)
class Result:
    """A finished run: the fields of its `summary.json`, and its folder.

    Attributes:
        status: `finished`, `interrupted` or `failed`; `running` in the summary of a live run.
        reason: the stop condition that was met, a callback's reason, the signal's name, or the error.
        seconds: since `train` was called, summed over resumes.
        train_seconds: since the first environment step, summed likewise.
        eval_return: the mean return of the best evaluation, whose agent `load_agent` gives.
        device: the learner's: `cpu`, or the GPU's name. None until it has started.
        compiled: whether its updates ran compiled at the end.
        precision: that of its large matrix products.
        fallbacks: each faster way that it could not take, with the cause.
        steps_lost: those that never reached a shard, or were lost with one.
        findings: those that hold now. A healthy run has none.
        baselines: the mean return of each of `eval.baselines`, by its name.
    """

    out: Path
    status: str
    reason: str | None
    env_steps: int
    updates: int
    seconds: float
    train_seconds: float
    eval_return: float | None
    device: str | None = None
    compiled: bool = False
    precision: str = "float32"
    fallbacks: tuple[str, ...] = ()
    steps_lost: int = 0
    findings: list[Finding] = field(default_factory=list)
    baselines: dict[str, float] = field(default_factory=dict)


class Score(NamedTuple):
    """An evaluation's means. `metric` is that of `eval.metric`, if there is one and some episode had it.

    `excess` is that of `excess_over`.
    """

    mean_return: float
    metric: float | None = None
    excess: float = 0.0

    def is_as_good_as(self, other: "Score") -> bool:
        """The limits decide, then the metric, and then the return. Having the metric beats lacking it."""
        if self.excess != other.excess:
            return self.excess < other.excess
        ours, theirs = (-math.inf if metric is None else metric for metric in (self.metric, other.metric))
        if not math.isclose(ours, theirs, rel_tol=0, abs_tol=_TIE):
            return ours > theirs
        return self.mean_return >= other.mean_return - _TIE


def excess_over(limits: Mapping[str, float], costs: Mapping[str, float]) -> float:
    """How far the costs lie above their limits, each as a share of its limit; zero if within them all."""
    above = [key for key, limit in limits.items() if costs[key] > limit + _ROUNDING * abs(limit)]
    return sum((costs[key] - limits[key]) / (abs(limits[key]) or 1) for key in above)


class RunError(RuntimeError):
    """A run failed. Its folder holds the last good checkpoint, and the message holds the cause."""

    def __str__(self) -> str:
        return redacted(super().__str__())


class Interrupted(KeyboardInterrupt):
    """A signal stopped a run, after a checkpoint unless it was `repeated`."""

    def __init__(self, signal: int, repeated: bool = False) -> None:
        super().__init__(signal)
        self.signal = signal
        self.repeated = repeated
