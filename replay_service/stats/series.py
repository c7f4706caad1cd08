"""Measurements by name and labels. `apex.metrics.definitions` says what each one means."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

MOST_AGENTS = 32  # Only this many of a policy's agents have a label of their own.
OTHERS = "(others)"


class Series(NamedTuple):
    """A metric's name without `apex_`, and its labels. One that does not apply is None."""

    name: str
    policy: str | None = None
    agent: str | None = None
    shard: str | None = None
    role: str | None = None
    le: str | None = None  # A histogram bucket's upper bound.
    kind: str | None = None  # A finding's.

    @property
    def is_counter(self) -> bool:
        stem, _, suffix = self.name.rpartition("_")
        return suffix == "total" or (stem in BUCKETS and suffix in ("bucket", "sum", "count"))


Stats = dict[Series, float]

BUCKETS = {
    "replay_sample_age": 4.0 ** np.arange(3, 12),
    "replay_sample_lag": np.append(0, 4.0 ** np.arange(10)),
    "replay_sample_draws": np.append(0, 2.0 ** np.arange(8)),
    "replay_priority": np.array([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1000]),
}


def add_to(totals: Stats, amounts: Mapping[Series, float]) -> None:
    for series, amount in amounts.items():
        totals[series] = totals.get(series, 0) + amount


def histogram(name: str, policy: str, values: np.ndarray) -> Stats:
    below = np.searchsorted(np.sort(values, axis=None), BUCKETS[name], side="right")
    bounds = [*(f"{bound:.10g}" for bound in BUCKETS[name]), "+Inf"]
    found: Stats = {
        Series(f"{name}_bucket", policy, le=bound): count
        for bound, count in zip(bounds, [*below.tolist(), values.size], strict=True)
    }
    total = float(values.sum(dtype=np.float64))
    return found | {Series(f"{name}_count", policy): values.size, Series(f"{name}_sum", policy): total}


def agent_labels(agents: tuple[str, ...]) -> tuple[str, ...]:
    """The last label is for all agents past the limit, and for those not known at the start."""
    return (*agents[:MOST_AGENTS], OTHERS)


def by_agent(name: str, policy: str, labels: tuple[str, ...], values: np.ndarray, others: bool) -> Stats:
    """`others` says whether the last label is in use."""
    shown = zip(labels if others else labels[:-1], values.tolist(), strict=False)
    return {Series(f"replay_agent_{name}", policy, agent): value for agent, value in shown}
