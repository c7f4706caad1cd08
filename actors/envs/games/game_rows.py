"""A game's rows, which come one by one, and are then stacked into columns."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from actors.envs.stepping.seats import Opponent
from replay_service.data.rows import LABELS
from replay_service.data.spec import Columns, not_finite

_LABELS = (
    "reward",
    "terminated",
    "truncated",
    "step",
    "tick",
    "episode",
    "env",
    "lane",
    "agent",
    "counted_as",
)
_RECORD = np.dtype([(name, LABELS.get(name, np.float64)) for name in _LABELS])


class Row(NamedTuple):
    obs: Columns  # With the step's costs, if there are any.
    labels: tuple[Any, ...]  # In the order of `_LABELS`.
    env: int
    agent: Any  # The game's id for the agent, which need not be text.

    @property
    def reward(self) -> float:
        return float(self.labels[0])

    def with_reward(self, reward: float) -> "Row":
        """No reward comes with an agent's first row."""
        is_first = self.labels[_LABELS.index("step")] == 0
        return self if is_first else self._replace(labels=(reward, *self.labels[1:]))


@dataclass
class NewRows:
    """`acting` and `final` are by policy, as in `Arrival`. `opposing` are those that opponents act on."""

    acting: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    final: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    opposing: dict[Opponent, list[Row]] = field(default_factory=lambda: defaultdict(list))

    def extend(self, later: "NewRows") -> None:
        for policy, rows in later.acting.items():
            self.acting[policy] += rows
        for policy, rows in later.final.items():
            self.final[policy] += rows
        for opponent, rows in later.opposing.items():
            self.opposing[opponent] += rows


def stacked(rows: list[Row]) -> Columns:
    observations, labels, envs, agents = zip(*rows, strict=True)
    records = np.array(list(labels), _RECORD)
    columns = {name: np.concatenate([obs[name] for obs in observations]) for name in observations[0]}
    if bad := not_finite(columns):
        name, row, value = bad
        raise ValueError(f"{name} is {value} {where(agents[row], envs[row], records['tick'][row])}")
    return columns | {name: records[name].copy() for name in _LABELS}


def where(agent: Any, env: int, tick: int) -> str:
    return f"for agent {agent!r} in environment {env} at step {tick} of its episode"
