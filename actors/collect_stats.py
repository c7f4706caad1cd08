"""What one call of `Collector.collect` did."""

import math
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class CollectStats:
    """Counts, and one entry per finished episode. Means are NaN when no episode finished.

    Attributes:
        n_steps: environment steps of this call.
        n_agent_steps: the actions that agents took in them.
        returns: each episode's undiscounted return, steps of earlier calls included; the mean of its agents'.
        agent_returns: by agent, its own return in each episode; NaN where it took no part.
        lengths: each episode's number of steps.
        envs: the index of the environment that ran each episode.
        episodes: each episode's id, as `ReplayBuffer.episode` takes it.
        seconds: how long the call took.
        info: by key, the value in each episode's last `info`; NaN where it had none. `is_success` and
            `success` are always looked for. A key that no episode had is left out.
        not_numbers: by key, a value that was no finite number, as text.
        costs: by key of a run's `constraints`, each episode's sum; NaN where no step had the key.
    """

    n_steps: int
    n_agent_steps: int
    returns: np.ndarray
    agent_returns: dict[str, np.ndarray]
    lengths: np.ndarray
    envs: np.ndarray
    episodes: np.ndarray
    seconds: float
    info: dict[str, np.ndarray] = field(default_factory=dict)
    not_numbers: dict[str, str] = field(default_factory=dict)
    costs: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def n_episodes(self) -> int:
        return len(self.returns)

    @property
    def return_mean(self) -> float:
        return float(self.returns.mean()) if self.n_episodes else math.nan

    @property
    def return_std(self) -> float:
        return float(self.returns.std()) if self.n_episodes else math.nan

    @property
    def agent_return_means(self) -> dict[str, float]:
        """Each agent's mean over the episodes that it took part in. One with none is left out."""
        taking_part = {agent: returns[~np.isnan(returns)] for agent, returns in self.agent_returns.items()}
        return {agent: float(returns.mean()) for agent, returns in taking_part.items() if len(returns)}

    @property
    def info_means(self) -> dict[str, float]:
        """Each key's mean over the episodes that had it."""
        return {key: float(np.nanmean(values)) for key, values in self.info.items()}

    @property
    def cost_means(self) -> dict[str, float]:
        """An episode that never had a key has cost nothing."""
        return {key: float(np.nan_to_num(sums).mean()) for key, sums in self.costs.items() if len(sums)}

    @property
    def costs_seen(self) -> set[str]:
        return {key for key, sums in self.costs.items() if not np.isnan(sums).all()}

    @property
    def length_mean(self) -> float:
        return float(self.lengths.mean()) if self.n_episodes else math.nan

    @property
    def length_std(self) -> float:
        return float(self.lengths.std()) if self.n_episodes else math.nan
