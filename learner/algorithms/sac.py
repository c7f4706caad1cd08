"""Soft actor-critic (Haarnoja et al., 2018), with priorities that suit it. See docs/sac.md."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from apex_plumbing.sections import between, or_auto
from learner.algorithm import Algorithm, per_sample
from learner.algorithms.imitation import Cloning
from learner.batch import Batch, Features, mapped
from learner.networks.encoder import Torso
from learner.networks.twin_critics import TwinCritics
from learner.optimizer import Adam, Target
from learner.policy import ValuePolicy
from learner.settings import Layers, Positive, ValueSettings
from learner.sharing.split import average, pairs_of_normals
from replay_service.data.spec import Spec
from replay_service.settings import NStep

_FLOOR_STEP = 0.01  # The floor follows the errors of about the last hundred batches.


class SACSettings(ValueSettings):
    """The `algo` section of SAC."""

    fixed = (*ValueSettings.fixed, "temperature", "initial_temperature")
    first_values = {"temperature": "log_temperature", "initial_temperature": "log_temperature"}
    has_critic = True

    n_step: NStep = 1
    hidden: Layers = (256, 256)
    layer_norm: bool = False
    tau: Annotated[float, Field(gt=0, le=1)] = 0.01
    """How far the target networks move towards the critics in each update."""
    temperature: Annotated[
        Annotated[float, between(0, 1e12)] | Literal["auto"], or_auto("from 0 to 1e12")
    ] = "auto"
    """The weight of the entropy bonus, beside the environment's rewards. `auto` learns it."""
    initial_temperature: Positive = 0.2
    """Where a learnt temperature starts, beside the rewards as `algo.scale_rewards` leaves them."""
    target_entropy: Annotated[
        Annotated[float, between(-1e6, 1e6)] | Literal["auto"], or_auto("from -1e6 to 1e6")
    ] = "auto"
    """The entropy that a learnt temperature aims for. `auto` is minus the number of action dimensions."""
    priority: Literal["auto", "td", "lap", "corrected", "la3p"] = "auto"
    """How the critics and the actor use prioritized replay. Any mode turns that on. `auto` is `la3p`, if
    `replay.prioritized` is true. See docs/sac.md#priority-modes."""
    priority_floor: Positive = 1.0
    """The lowest priority, as a multiple of replay's mean error. See docs/sac.md#priority-modes."""

    @property
    def priority_mode(self) -> str:
        return "la3p" if self.priority == "auto" else self.priority

    def draws(self) -> tuple[int, ...]:
        return (1, 0, -1) if self.priority_mode == "la3p" else (1,)

    def importance_exponent(self, beta: float) -> float:
        return beta if self.priority == "td" else 1.0

    def unused(self, prioritized: bool) -> dict[str, str]:
        unused: dict[str, str] = {}
        if self.temperature != "auto":
            unused |= dict.fromkeys(["algo.initial_temperature", "algo.target_entropy"], "algo.temperature")
        if not prioritized:
            return unused | dict.fromkeys(["algo.priority", "algo.priority_floor"], "replay.prioritized")
        return unused | {"algo.priority_floor" if self.priority == "td" else "replay.beta": "algo.priority"}


class GaussianPolicy(ValuePolicy):
    """A Gaussian, squashed into [-1, 1]. Workers hold no critic, so new steps get the top priority."""

    actions = "box"

    def __init__(self, spec: Spec, settings: ValueSettings) -> None:
        super().__init__(spec, settings)
        torso = Torso(self.shapes, settings)
        self.network = nn.Sequential(torso, nn.Linear(torso.size, 2 * self.action_size))

    def sample(self, obs: Features, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The action for standard normal `noise` [N, size], and its log-density [N]."""
        mean, log_std = self.network(obs).chunk(2, dim=1)
        log_std = log_std.clamp(-20, 2)
        raw = torch.addcmul(mean, log_std.exp(), noise)
        # log(1 - tanh(x)^2) = 2 (log 2 - logaddexp(x, -x)), which stays finite for large x.
        surprise = torch.addcmul(log_std, noise, noise, value=0.5).sub(torch.logaddexp(raw, -raw), alpha=2)
        return raw.tanh(), -self.action_size * math.log(4 * math.sqrt(2 * math.pi)) - surprise.sum(dim=1)

    def mode(self, obs: Features) -> Tensor:
        """The action without noise."""
        mean: Tensor = self.network(obs)[:, : self.action_size]
        return mean.tanh()

    def decide(
        self, obs: Features, state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor, Features]:
        obs, state = self.remember(obs, state)
        if rng is None:
            return self.mode(obs), state, {}
        noise = torch.from_numpy(rng.standard_normal((len(state), self.action_size), np.float32))
        action, log_density = self.sample(obs, noise)
        return action, state, {"entropy": -log_density}


class SAC(Algorithm):
    """Soft actor-critic. A subclass may override `critic_loss` and `actor_loss`, and extend `Settings`.

    Attributes:
        critics: `critics(obs, action)` gives both critics' values, [2, B].
    """

    Settings = SACSettings
    Policy = GaussianPolicy
    capturable = True
    settings: SACSettings
    policy: GaussianPolicy

    def __init__(self, policy: GaussianPolicy, settings: SACSettings, rng: torch.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.critics = TwinCritics(policy.preprocess.critic_shapes, policy.action_size, settings)
        self.target = Target(self.critics)
        self.learns_temperature = settings.temperature == "auto"
        start = settings.initial_temperature if settings.temperature == "auto" else settings.temperature
        self.log_temperature = torch.tensor(start).log().requires_grad_(self.learns_temperature)
        self.target_entropy = (
            -policy.action_size if settings.target_entropy == "auto" else settings.target_entropy
        )
        self.typical_error = torch.zeros(())
        self.critic_optimizer = Adam(self.critics.parameters(), settings.lr, settings.max_grad_norm)
        self.actor_optimizer = Adam(
            [*policy.parameters(), self.log_temperature], settings.lr, settings.max_grad_norm
        )
        self.cloning = (
            Cloning(policy.preprocess.shapes, policy.action_size, settings) if settings.imitation else None
        )

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            # It keeps the values of actions that a dataset lacks from running away (Ball et al., 2023).
            "algo.layer_norm": given.get("data.path") is not None,
            "replay.prioritized": given.get("algo.priority", "auto") != "auto",
            "algo.priority": "la3p" if given.get("replay.prioritized") else "auto",
            "replay.alpha": 0.6 if given.get("algo.priority") == "td" else 0.4,
            "replay.samples_per_insert": 64,
            "actors.envs": 8,
        }

    def update(self, batch: Batch) -> tuple[Tensor | None, dict[str, Tensor]]:
        mode = self._mode(batch)
        critic_rows, actor_rows = _la3p_rows(*batch.parts) if mode == "la3p" else (slice(None),) * 2
        batch = self.policy.reward_scale.scaled(batch)
        unit = self.policy.reward_scale.unit
        temperature = self.log_temperature.detach().exp()
        if not self.learns_temperature:
            temperature = temperature / unit
        noise = pairs_of_normals(batch.action, self.rng)

        with torch.no_grad():
            next_action, next_log_density = self.policy.sample(batch.next_obs, noise[0])
            next_value = (
                self.target.network(batch.next_obs, next_action).amin(dim=0) - temperature * next_log_density
            )
            target = torch.addcmul(batch.reward, batch.discount, next_value)
        q = self.critics(batch.obs, batch.action)
        priority = (target - q.detach()).abs().amax(dim=0) if batch.prioritized else None
        if priority is not None and mode != "td":
            priority = priority.clamp_min(self._floor(priority, batch.weight))
        losses = per_sample(self.critic_loss(batch, q, target), q, "critic_loss")
        critic_loss = (batch.weight * losses if mode == "td" else losses[:, critic_rows]).mean(dim=1).sum()
        self.critic_optimizer.minimize(critic_loss)

        drawn = mapped(batch, lambda values: values[actor_rows]) if mode == "la3p" else batch
        action, log_density = self.policy.sample(drawn.obs, noise[1, actor_rows])
        weight = batch.weight if mode in ("td", "corrected") else torch.ones_like(log_density)
        weight = weight / average(weight.mean())
        losses = per_sample(self.actor_loss(drawn, action, log_density, temperature), weight, "actor_loss")
        if self.cloning:
            distance = self.cloning.loss(drawn, self.policy.mode(drawn.obs), q)
            losses = losses + self.settings.imitation * distance
        actor_loss = (weight * losses).mean()
        entropy = -(weight * log_density.detach()).mean()
        temperature_loss = (
            self.log_temperature * (entropy - self.target_entropy) if self.learns_temperature else 0
        )
        self.actor_optimizer.minimize(actor_loss + temperature_loss)
        self.target.follow(self.settings.tau)

        return priority, {
            "loss": critic_loss.detach(),
            "actor_loss": actor_loss.detach(),
            "q_mean": self.policy.reward_scale.unscaled(q.detach().mean()),
            "entropy": entropy,
            "sampled_entropy": -next_log_density[critic_rows].mean(),
            "temperature": temperature * unit,
        }

    def critic_loss(self, batch: Batch, q: Tensor, target: Tensor) -> Tensor:
        """[2, B]: each critic's loss on each sample, from its values `q` [2, B] and the `target` [B]."""
        if self._mode(batch) == "td":
            return 0.5 * (target - q).square()
        return _huber(target - q, self.settings.priority_floor * self.typical_error)

    def actor_loss(self, batch: Batch, action: Tensor, log_density: Tensor, temperature: Tensor) -> Tensor:
        """[B]: the loss of the `action` that the policy has just drawn for each of `batch.obs`."""
        value = self.critics(batch.obs, action, frozen=True).amin(dim=0)
        return temperature * log_density - value

    def _mode(self, batch: Batch) -> str:
        return self.settings.priority_mode if batch.prioritized else "td"

    def _floor(self, error: Tensor, weight: Tensor) -> Tensor:
        """LAP's threshold, in units of the buffer's mean error, so that it holds at any reward scale."""
        mean = average((weight * error).sum()) / average(weight.sum())
        known = self.typical_error > 0
        self.typical_error.copy_(torch.where(known, self.typical_error.lerp(mean, _FLOOR_STEP), mean))
        return self.settings.priority_floor * self.typical_error


def _la3p_rows(by_priority: int, even: int, against_priority: int) -> tuple[slice, slice]:
    """The critics' rows and the actor's. Both have the even part.

    In a game, agents may be absent from all of one side's rows. That side then takes the whole batch.
    """
    critic_rows = slice(by_priority + even) if by_priority + even else slice(None)
    actor_rows = slice(by_priority, None) if even + against_priority else slice(None)
    return critic_rows, actor_rows


def _huber(error: Tensor, threshold: Tensor) -> Tensor:
    """Huber's loss with a threshold that stays on the device."""
    inner = error.detach().clamp(-threshold, threshold)
    return inner * (error - 0.5 * inner)
