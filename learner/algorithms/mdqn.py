"""Munchausen DQN, in the line of Beyond The Rainbow (Clark et al., 2024). See docs/algorithms.md#mdqn."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from torch import Tensor

from apex_plumbing.sections import Fraction, between
from learner.algorithms.dqn import DQN, DQNSettings, UpdateCount
from learner.algorithms.mixer import team_defaults
from learner.algorithms.small_runs import falling_lr
from learner.batch import Batch
from learner.settings import LearningRate, Switch

_LARGEST_PENALTY = 1.0  # In units of reward.
_RATES = ("epsilon", "epsilon_spread")


class MDQNSettings(DQNSettings):
    """The `algo` section of MDQN."""

    lr: LearningRate = 2e-3
    center_images: Switch = "auto"
    target_every: UpdateCount = 16
    epsilon: Fraction = 0.9
    epsilon_spread: Annotated[float, between(0, 1e6)] = 50.0
    search_epsilon: Fraction | None = None
    munchausen: Fraction = 0.9
    """The share of an action's disadvantage that is taken off its target once more. 0 turns that off."""

    def epsilons(self, count: int, warming_up: bool) -> np.ndarray:
        """A lone environment takes the middle of the default range, whose top is almost random play."""
        if count == 1 and all(getattr(self, key) == MDQNSettings.model_fields[key].default for key in _RATES):
            return super().epsilons(3, warming_up)[1:2]
        return super().epsilons(count, warming_up)


class MDQN(DQN):
    """DQN that widens the gap between the best action and the others, so that noise seldom swaps them.

    The term is that of Vieillard et al. (2020) at temperature zero, which is advantage learning.
    """

    Settings = MDQNSettings
    settings: MDQNSettings

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        usual = cls.Settings.model_fields
        defaults = {"algo.lr": falling_lr(usual["lr"].default, given), "replay.samples_per_insert": 32}
        # Below a smaller epsilon, so wide a spread would leave almost no environment exploring.
        if given.get("algo.epsilon", usual["epsilon"].default) != usual["epsilon"].default:
            defaults["algo.epsilon_spread"] = DQNSettings.model_fields["epsilon_spread"].default
        if cls is MDQN:  # A subclass may read the network's outputs itself, and expect one for each action.
            defaults["algo.by_part"] = "auto"
        return defaults | team_defaults(given)

    def td_target(self, batch: Batch) -> Tensor:
        q = self.target.network(batch.obs)
        parts = self.policy.parts
        taken, best = parts.value(q, batch.action), parts.value(q, parts.best(q, batch.obs))
        penalty = (best - taken).clamp(0, _LARGEST_PENALTY)
        return super().td_target(batch) - self.settings.munchausen * penalty
