"""Double, dueling, n-step DQN on the Ape-X ladder of exploration rates (Horgan et al., 2018)."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor

from apex_plumbing.sections import Fraction, between, whole
from learner.algorithm import Algorithm, per_sample
from learner.algorithms.imitation import conservative_loss
from learner.batch import Batch, Features
from learner.exploration import Exploration
from learner.networks.q_values import QNetwork, action_count, greedy, noted_values, pick
from learner.optimizer import Adam, Target
from learner.policy import ValuePolicy
from learner.settings import ValueSettings
from replay_service.data.spec import Columns, Spec
from replay_service.data.window import NEXT, NOW

UpdateCount = Annotated[int, whole(10**12)]

_EPSILON = 0.4
_SEARCH_EPSILON = 0.9


class DQNSettings(ValueSettings):
    """The `algo` section of DQN."""

    fixed = (*ValueSettings.fixed, "dueling")

    double: bool = True
    """Double Q-learning: the online network picks the next action, and the target network values it."""
    dueling: bool = True
    """Learns the state's value and the actions' advantages in separate outputs."""
    target_every: UpdateCount = 32
    """The number of updates between copies to the target network."""
    epsilon: Fraction = _EPSILON
    """The chance of a random action in the environment that explores most. It decays only if it is given a
    schedule. See docs/changing.md#schedules."""
    epsilon_spread: Annotated[float, between(0, 1e6)] = 7.0
    """Each environment explores at its own rate, from `epsilon` down to `epsilon^(1 +
    epsilon_spread)`. MDQN's default is for its own `epsilon`; with any other, it is 7."""
    search_epsilon: Annotated[Fraction | None, Field(default="auto", validate_default=True)]
    """Takes the place of `epsilon` while every finished episode has returned zero. `null` turns that off.
    `auto` is 0.9 while `epsilon` is 0.4, and otherwise off. See
    docs/algorithms.md#before-the-first-reward."""

    @field_validator("search_epsilon", mode="before")
    @classmethod
    def _follows_epsilon(cls, value: Any, info: ValidationInfo) -> Any:
        """Any other epsilon than the usual one is somebody's choice, so it holds from the first step."""
        if value != "auto":
            return value
        return _SEARCH_EPSILON if info.data.get("epsilon") == _EPSILON else None

    def explorer(self) -> Exploration:
        return Exploration(self._ladder, self.epsilon, self.search_epsilon)

    def epsilons(self, count: int, warming_up: bool) -> np.ndarray:
        return np.asarray(self.epsilon ** (1 + self.epsilon_spread * np.linspace(0, 1, count)))


class QPolicy(ValuePolicy):
    """Takes the best legal action of `network`, which maps inputs to [N, actions]."""

    actions = "discrete"
    epsilon = 0.05

    def __init__(self, spec: Spec, settings: DQNSettings) -> None:
        super().__init__(spec, settings)
        self.network = QNetwork(self.preprocess.shapes, action_count(spec), settings, settings.dueling)

    def decide(
        self, obs: Features, state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor, Features]:
        q = self.network(obs)
        return greedy(q, obs), state, {"q": q}

    def first_priorities(self, batch: Columns) -> np.ndarray:
        (q, _) = noted_values(batch, NOW)
        (_, next_value) = noted_values(batch, NEXT)
        reward = self.reward_scale.scaled_in_worker(batch["reward"], batch["n_step"])
        return np.asarray(np.abs(reward + batch["discount"] * next_value - pick(q, batch["action"])))


class QLearning(Algorithm):
    """Trains `policy.network` against a copy, made every `target_every` updates."""

    capturable = True

    def __init__(self, policy: Any, settings: DQNSettings, rng: torch.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.online = policy.network
        self.target = Target(policy.network)
        self.optimizer = Adam(self.online.parameters(), settings.lr, settings.max_grad_norm)
        self.updates = 0

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        knows_of_rewards = given.get("init.run") or given.get("data.path")
        return {"algo.search_epsilon": None} if knows_of_rewards else {}

    def after_update(self) -> None:
        self.updates += 1
        if self.updates % self.settings.target_every == 0:
            self.target.follow()


class DQN(QLearning):
    """Double, dueling, n-step DQN. A subclass may override `loss` and `td_target`, and extend `Settings`.

    The priority is the absolute TD error. Under `algo.scale_rewards`, those methods get rewards and values
    in the unit of `policy.reward_scale`.

    Attributes:
        online: the network that is trained, from `batch.obs` to values [B, actions].
        target: its trailing copy is `target.network`.
    """

    Settings = DQNSettings
    Policy = QPolicy

    def update(self, batch: Batch) -> tuple[Tensor | None, dict[str, Tensor]]:
        batch = self.policy.reward_scale.scaled(batch)
        with torch.no_grad():
            target = per_sample(self.td_target(batch), batch.reward, "td_target")
        all_q = self.online(batch.obs)
        q = all_q.gather(1, batch.action.unsqueeze(1)).squeeze(1)
        losses = per_sample(self.loss(batch, q, target), q, "loss")
        if self.settings.imitation:
            losses = losses + self.settings.imitation * conservative_loss(batch, all_q, q, batch.obs)
        loss = (batch.weight * losses).mean()
        self.optimizer.minimize(loss)

        q = q.detach()
        priority = (target - q).abs() if batch.prioritized else None
        return priority, {"loss": loss.detach(), "q_mean": self.policy.reward_scale.unscaled(q.mean())}

    def td_target(self, batch: Batch) -> Tensor:
        """[B]: what the values of the actions taken should be. It runs without gradients."""
        with torch.inference_mode():
            next_q = self.target.network(batch.next_obs)
            chooser = self.online(batch.next_obs) if self.settings.double else next_q
            next_value = next_q.gather(1, greedy(chooser, batch.next_obs).unsqueeze(1)).squeeze(1)
        return torch.addcmul(batch.reward, batch.discount, next_value)

    def loss(self, batch: Batch, q: Tensor, target: Tensor) -> Tensor:
        """[B]: each sample's loss, from the value `q` of its action. `update` weighs and averages them.

        It is the squared error, whose minimum is the mean. Huber's loss would make light of rare outcomes.
        """
        return 0.5 * (target - q).square()
