"""Munchausen DQN, in the line of Beyond The Rainbow (Clark et al., 2024). See docs/algorithms.md#mdqn."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

from apex_plumbing.sections import Fraction
from learner.algorithms.dqn import DQN, DQNSettings, UpdateCount
from learner.algorithms.many_envs import replay_sizes
from learner.algorithms.remembering import memory_defaults
from learner.algorithms.small_runs import falling_lr
from learner.batch import Batch
from learner.networks.q_values import parts_of
from learner.settings import LearningRate, ModernSettings, Steps, Switch
from replay_service.data.spec import Spec

_LARGEST_PENALTY = 1.0  # In units of reward.
_RATIO = 32
_UPDATES_FOR_A_CHOICE = 4  # Between copies to the target network.


class MDQNSettings(ModernSettings, DQNSettings):
    """The `algo` section of MDQN."""

    fixed = (*DQNSettings.fixed, "lstm")

    lr: LearningRate = 2e-3
    center_images: Switch = "auto"
    target_every: UpdateCount = 16
    length: Steps = 32
    munchausen: Fraction = 0.9
    """The share of an action's disadvantage that is taken off its target once more. 0 turns that off."""


class MDQN(DQN):
    """DQN that widens the gap between the best action and the others, so that noise seldom swaps them.

    The term is that of Vieillard et al. (2020) at temperature zero, which is advantage learning.
    """

    Settings = MDQNSettings
    settings: MDQNSettings

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        usual = cls.Settings.model_fields
        defaults = {"algo.lr": falling_lr(usual["lr"].default, given), "replay.samples_per_insert": _RATIO}
        defaults |= replay_sizes(given, batch=128, ratio=_RATIO, warmup=1000)
        if cls is MDQN:  # A subclass may read the network's outputs itself, and expect one for each action.
            defaults["algo.by_part"] = "auto"
        return super().defaults(given) | defaults | memory_defaults(given, usual["length"].default)

    @classmethod
    def defaults_for_spaces(
        cls, given: Mapping[str, Any], specs: Callable[[], Sequence[Spec]]
    ) -> dict[str, Any]:
        """One part's effect is small, and the later actions in a longer return would drown it.

        Each copy to the target network also hands on the error of every part's best choice. The more choices
        there are, the more updates the network needs to correct those errors before they pile up.
        """
        by_part = (cls.defaults(given) | dict(given)).get("algo.by_part")
        if not by_part or given.keys() >= {"algo.n_step", "algo.target_every"}:
            return {}
        sizes = [parts_of(spec, by_part).sizes for spec in specs()]
        if not (choices := [sum(of_parts) for of_parts in sizes if len(of_parts) > 1]):
            return {}
        return {"algo.n_step": 1, "algo.target_every": _UPDATES_FOR_A_CHOICE * max(choices)}

    def td_target(self, batch: Batch) -> Tensor:
        q = self.target.network(batch.obs)
        parts = self.policy.parts
        taken, best = parts.value(q, batch.action), parts.value(q, parts.best(q, batch.obs))
        penalty = (best - taken).clamp(0, _LARGEST_PENALTY)
        return super().td_target(batch) - self.settings.munchausen * penalty
