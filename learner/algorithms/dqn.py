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
from learner.algorithms.mixer import team_defaults, team_error
from learner.algorithms.remembering import Forecast, with_memory
from learner.batch import Batch, Features
from learner.networks.q_values import QNetwork, parts_of
from learner.optimizer import Adam, Target
from learner.policy import ValuePolicy
from learner.settings import Switch, ValueSettings
from replay_service.data.spec import Columns, Spec, group
from replay_service.data.window import NEXT, NOTE, NOW

UpdateCount = Annotated[int, whole(10**12)]

_EPSILON = 0.4
_SEARCH_EPSILON = 0.9


class DQNSettings(ValueSettings):
    """The `algo` section of DQN."""

    fixed = (*ValueSettings.fixed, "dueling", "by_part")
    has_mixer = True

    double: bool = True
    """Double Q-learning: the online network picks the next action, and the target network values it."""
    dueling: bool = True
    """Learns the state's value and the actions' advantages in separate outputs."""
    by_part: Switch = False
    """Learns a value for each choice of each part of an action, and not for each combination. `auto` does so
    above 64 combinations, or with a mask for each part. See docs/many-parts.md."""
    target_every: UpdateCount = 32
    """The number of updates between copies to the target network. Under MDQN, an action that is learnt
    by part has a default of its own. See docs/many-parts.md#how-it-learns."""
    epsilon: Fraction = _EPSILON
    """The chance of a random action in the environment that explores most. It decays only if it is given a
    schedule. See docs/changing.md#schedules."""
    epsilon_spread: Annotated[float, between(0, 1e6)] = 7.0
    """Each environment explores at its own rate, from `epsilon` down to `epsilon^(1 +
    epsilon_spread)`."""
    search_epsilon: Annotated[Fraction | None, Field(default="auto", validate_default=True)]
    """Takes the place of `epsilon` in the environments that explore widely. `null` turns that off. `auto` is
    0.9 while `epsilon` is 0.4, and otherwise off. See docs/exploration.md#random-actions."""

    @field_validator("search_epsilon", mode="before")
    @classmethod
    def _follows_epsilon(cls, value: Any, info: ValidationInfo) -> Any:
        """Any other epsilon than the usual one is somebody's choice, so it holds from the first step."""
        if value != "auto":
            return value
        return _SEARCH_EPSILON if info.data.get("epsilon") == _EPSILON else None

    def chooses_by_part(self, spec: Spec) -> bool:
        return len(parts_of(spec, self.by_part).sizes) > 1

    def epsilons(self, count: int, warming_up: bool) -> np.ndarray:
        return np.asarray(self.epsilon ** (1 + self.epsilon_spread * np.linspace(0, 1, count)))


class GreedyPolicy(ValuePolicy):
    """Takes the best legal action by the values of a `network`, which a subclass makes."""

    actions = "discrete"
    epsilon = 0.05

    def __init__(self, spec: Spec, settings: DQNSettings) -> None:
        super().__init__(spec, settings)
        self.parts = parts_of(spec, settings.by_part)
        self.explores_by_part = len(self.parts.sizes) > 1

    def noted_values(self, batch: Columns, prefix: str) -> tuple[Tensor, Tensor]:
        """All values that a worker noted at some rows, and that of each row's best legal action."""
        rows = {name: torch.from_numpy(values) for name, values in group(batch, prefix).items()}
        q = rows[NOTE + "q"]
        return q, self.parts.value(q, self.parts.best(q, rows))


class QPolicy(GreedyPolicy):
    def __init__(self, spec: Spec, settings: DQNSettings) -> None:
        super().__init__(spec, settings)
        self.network = QNetwork(self.shapes, self.parts, self.preprocess.picks, settings, settings.dueling)

    def decide(
        self, obs: Features, state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor, Features]:
        obs, state = self.remember(obs, state)
        q = self.network(obs)
        return self.parts.best(q, obs), state, {"q": q}

    def first_priorities(self, batch: Columns) -> np.ndarray | None:
        if self.memory:
            return None
        q = self.parts.value(torch.from_numpy(batch[NOW + NOTE + "q"]), torch.from_numpy(batch["action"]))
        _, next_value = self.noted_values(batch, NEXT)
        reward = self.reward_scale.scaled_in_worker(batch["reward"], batch["n_step"])
        return np.asarray(np.abs(reward + batch["discount"] * next_value.numpy() - q.numpy()))


class QLearning(Algorithm):
    """Trains `policy.network` against a copy, made every `target_every` updates."""

    capturable = True

    def __init__(self, policy: Any, settings: DQNSettings, rng: torch.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.online = policy.network
        self.target = Target(policy.network)
        self.forecast = Forecast(policy) if policy.memory else None
        trained = [self.online, policy.memory, self.forecast] if self.forecast else [self.online]
        parameters = [parameter for network in trained for parameter in network.parameters()]
        self.optimizer = Adam(parameters, settings.lr, settings.max_grad_norm)
        self.updates = 0

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        knows_of_rewards = given.get("init.run") or given.get("data.path")
        return team_defaults(given) | ({"algo.search_epsilon": None} if knows_of_rewards else {})

    def after_update(self) -> None:
        self.updates += 1
        if self.updates % self.settings.target_every == 0:
            self.target.follow()


class DQN(QLearning):
    """Double, dueling, n-step DQN. A subclass may override `loss` and `td_target`, and extend `Settings`.

    The priority is the absolute TD error. Under `algo.scale_rewards`, those methods get rewards and values
    in the unit of `policy.reward_scale`.

    Attributes:
        online: the network that is trained, from `batch.obs` to values [B, actions]. Under `algo.by_part`
            they are those of each part's choices, which `policy.parts` reads.
        target: its trailing copy is `target.network`.
    """

    Settings = DQNSettings
    Policy = QPolicy

    @with_memory
    def update(self, batch: Batch) -> tuple[Tensor | None, dict[str, Tensor]]:
        batch = self.policy.reward_scale.scaled(batch)
        with torch.no_grad():
            target = per_sample(self.td_target(batch), batch.reward, "td_target")
        all_q = self.online(batch.obs)
        q = self.policy.parts.value(all_q, batch.action)
        if batch.joint and batch.joint.team:
            target = q.detach() + team_error(batch, target - batch.reward - q.detach())
        losses = per_sample(self.loss(batch, q, target), q, "loss")
        if self.settings.imitation:
            losses = losses + self.settings.imitation * conservative_loss(
                batch, self.policy.parts, all_q, q, batch.obs
            )
        loss = (batch.weight * losses).mean()
        self.optimizer.minimize(loss + self.forecast.loss(batch) if self.forecast else loss)

        q = q.detach()
        priority = (target - q).abs() if batch.prioritized else None
        return priority, {"loss": loss.detach(), "q_mean": self.policy.reward_scale.unscaled(q.mean())}

    def td_target(self, batch: Batch) -> Tensor:
        """[B]: what the values of the actions taken should be. It runs without gradients."""
        parts = self.policy.parts
        with torch.inference_mode():
            next_q = self.target.network(batch.next_obs)
            chooser = self.online(batch.next_obs) if self.settings.double else next_q
            next_value = parts.value(next_q, parts.best(chooser, batch.next_obs))
        return torch.addcmul(batch.reward, batch.discount, next_value)

    def loss(self, batch: Batch, q: Tensor, target: Tensor) -> Tensor:
        """[B]: each sample's loss, from the value `q` of its action. `update` weighs and averages them.

        It is the squared error, whose minimum is the mean. Huber's loss would make light of rare outcomes.
        """
        return 0.5 * (target - q).square()
