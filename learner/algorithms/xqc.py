"""An actor-critic in the line of XQC (Palenicek et al., 2025) and FlashSAC. See docs/algorithms.md#xqc."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor

from apex_plumbing.sections import between, or_auto, whole
from learner.algorithm import Algorithm
from learner.algorithms.imitation import Cloning
from learner.algorithms.many_envs import replay_sizes
from learner.algorithms.remembering import Forecast, memory_defaults, with_memory
from learner.algorithms.sac import GaussianPolicy
from learner.algorithms.small_runs import falling_lr, share_of_long_run
from learner.batch import Batch, mapped
from learner.networks.categorical_critics import CategoricalCritics
from learner.networks.reward_scale import LARGEST_REWARD
from learner.optimizer import Adam, Target
from learner.settings import LearningRate, ModernSettings, Positive, SplitUnit, Switch
from learner.sharing.split import average, pairs_of_normals, present_split
from replay_service.data.spec import Spec
from replay_service.settings import NStep

_LARGEST_VALUE = 5.0  # The bins lie evenly from minus this to this.
_STEADY_VALUE = 2.5  # That of one unit of reward at every step.
_LONGEST_HORIZON = 1000  # Steps. It stands in for 1 / (1 - gamma) as gamma nears 1.
_RATIO = 64
_LONGEST_NOISE = 64  # Steps, for an action of one dimension.


class XQCSettings(ModernSettings):
    """The `algo` section of XQC."""

    fixed = (*ModernSettings.fixed, "lstm", "bins", "initial_temperature")
    first_values = {"initial_temperature": "log_temperature"}
    has_critic = True

    lr: LearningRate = 2e-3
    n_step: NStep = 2
    center_images: Switch = "auto"
    tau: Annotated[float, Field(gt=0, le=1)] = 0.03
    """How far the target networks move towards the critics in each update."""
    initial_temperature: Positive = 0.01
    """Where the weight of the entropy bonus starts. It is learnt."""
    target_entropy: Annotated[
        Annotated[float, between(-1e6, 1e6)] | Literal["auto"], or_auto("from -1e6 to 1e6")
    ] = "auto"
    """The entropy that the temperature aims for. `auto` is minus half the number of action dimensions."""
    bins: Annotated[int, whole(10_000, least=2)] = 101
    """The number of values over which a critic spreads its estimate."""
    noise_steps: Annotated[Annotated[int, whole(100_000)] | Literal["auto"], or_auto("from 1 to 100,000")] = (
        "auto"
    )
    """The slowest part of the exploration noise lasts about this many steps. 1 draws it anew at each step.
    `auto` is 64 over the cube of the number of action dimensions."""

    @field_validator("scale_rewards")
    @classmethod
    def _is_on(cls, value: bool) -> bool:
        if not value:
            raise ValueError("xqc's bins hold only scaled rewards; leave it true, or use algo.name=sac")
        return value

    def epsilons(self, count: int, warming_up: bool) -> np.ndarray:
        """The untrained policy's noise explores. If it lasts, it gets further than random actions do."""
        return np.zeros(count)

    def split_unit(self) -> SplitUnit:
        """The actor trains on one of each pair of rows."""
        return SplitUnit(rows=2)


class XQCPolicy(GaussianPolicy):
    def __init__(self, spec: Spec, settings: XQCSettings) -> None:
        super().__init__(spec, settings)
        # Noise that lasts carries a vehicle to a far goal. The more joints a body has, the sooner it falls.
        usual = max(round(_LONGEST_NOISE / self.action_size**3), 1)
        self.lasting_noise_steps = usual if settings.noise_steps == "auto" else settings.noise_steps


class XQC(Algorithm):
    """Soft actor-critic with batch-normalised, categorical critics whose weights keep their length.

    The priority is the absolute TD error of the critics' means.
    """

    Settings = XQCSettings
    Policy = XQCPolicy
    capturable = True
    settings: XQCSettings
    policy: XQCPolicy

    def __init__(self, policy: XQCPolicy, settings: XQCSettings, rng: torch.Generator) -> None:
        super().__init__(policy, settings, rng)
        size = policy.action_size
        self.critics = CategoricalCritics(policy.critic_shapes, size, settings.bins, settings)
        self.target = Target(self.critics)
        self.values = torch.linspace(-_LARGEST_VALUE, _LARGEST_VALUE, settings.bins)
        steady_factor = _STEADY_VALUE * max(1 - settings.gamma, 1 / _LONGEST_HORIZON)
        self.reward_factor = min(steady_factor, _LARGEST_VALUE / LARGEST_REWARD)  # One reward must fit too.
        self.log_temperature = torch.tensor(settings.initial_temperature).log().requires_grad_()
        self.target_entropy = -size / 2 if settings.target_entropy == "auto" else settings.target_entropy
        self.forecast = Forecast(policy) if policy.memory else None
        # The actor only reads the memory. Its loss would teach it to show what the critics like.
        of_memory = (
            [*policy.memory.parameters(), *self.forecast.parameters()]
            if policy.memory and self.forecast
            else []
        )
        of_actor = [part for part in policy.parameters() if not any(part is other for other in of_memory)]
        self.critic_optimizer = Adam(
            [*self.critics.parameters(), *of_memory], settings.lr, settings.max_grad_norm
        )
        self.actor_optimizer = Adam([*of_actor, self.log_temperature], settings.lr, settings.max_grad_norm)
        self.cloning = Cloning(policy.preprocess.shapes, size, settings) if settings.imitation else None

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        share = min(share_of_long_run(given, key) for key in ("stop.env_steps", "replay.capacity"))
        warmup = max(round(share * 5000), 1000)
        usual = {
            "algo.lr": falling_lr(cls.Settings.model_fields["lr"].default, given),
            "replay.prioritized": False,
            "replay.samples_per_insert": _RATIO,
            "replay.warmup": warmup,
            "actors.envs": 8,
        }
        sizes = replay_sizes(given, batch=128, ratio=_RATIO, warmup=warmup)
        return usual | sizes | memory_defaults(given, cls.Settings.model_fields["length"].default)

    @with_memory
    def update(self, batch: Batch) -> tuple[Tensor | None, dict[str, Tensor]]:
        batch = self.policy.reward_scale.scaled(batch)
        temperature = self.log_temperature.detach().exp()
        noise = pairs_of_normals(batch.action, self.rng)
        critic_loss, q, td_error, outside = self._train_critics(batch, temperature, noise[0])
        # Half of the batch at each update costs what the papers' actor does at every second one.
        rows = self._one_of_each_pair(batch)
        half = mapped(batch, lambda values: values[rows])
        actor_loss, entropy = self._train_actor(half, temperature, noise[1, ::2])
        self.target.follow(self.settings.tau)

        unit = self.policy.reward_scale.unit / self.reward_factor
        return td_error.abs().amax(dim=0) / self.reward_factor if batch.prioritized else None, {
            "loss": critic_loss,
            "actor_loss": actor_loss,
            "q_mean": self.policy.reward_scale.unscaled(q.mean() / self.reward_factor),
            "share_outside_bins": outside,
            "entropy": entropy,
            "temperature": temperature * unit,
        }

    def _one_of_each_pair(self, batch: Batch) -> Tensor:
        """Rows at random, since every second one may belong to the same agent of a game."""
        size = len(batch.reward)
        firsts = torch.arange(0, size, 2, device=batch.reward.device)
        split = present_split()
        coins = torch.rand(len(firsts) * split.shares, generator=self.rng, device=firsts.device) < 0.5
        return (firsts + split.own(coins)).clamp_max(size - 1)

    def _train_critics(
        self, batch: Batch, temperature: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss; each critic's values and TD errors, [2, B]; the share of the targets beyond the bins."""
        size = len(batch.reward)
        # In one batch, both halves are normalised alike.
        obs = {name: torch.cat([values, batch.next_obs[name]]) for name, values in batch.obs.items()}
        with torch.no_grad():
            next_action, next_log_density = self.policy.sample(batch.next_obs, noise)
            action = torch.cat([batch.action, next_action])
            first, second = self.target.network(obs, action, rows=slice(size, None)).softmax(dim=2)
            lower = torch.where((self._mean(first) <= self._mean(second))[:, None], first, second)
            soft_values = self.values - temperature * next_log_density[:, None]
            returns = (self.reward_factor * batch.reward)[:, None] + batch.discount[:, None] * soft_values
            target = project(returns, lower)
            outside = (lower * (returns.abs() > _LARGEST_VALUE)).sum(dim=1).mean()
        log_chances = self.critics(obs, action, rows=slice(size)).log_softmax(dim=2)
        loss = (batch.weight * self._critic_losses(log_chances, target)).mean(dim=1).sum()
        self.critic_optimizer.minimize(loss + self.forecast.loss(batch) if self.forecast else loss)
        self.critics.normalize_weights()
        q = self._mean(log_chances.detach().exp())
        return loss.detach(), q, self._mean(target) - q, outside

    def _critic_losses(self, log_chances: Tensor, target: Tensor) -> Tensor:
        """The cross-entropy of each critic and row, [2, B]."""
        return -(target * log_chances).sum(dim=2)

    def _train_actor(self, batch: Batch, temperature: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the entropy."""
        action, log_density = self.policy.sample(batch.obs, noise)
        q = self._mean(self.critics(batch.obs, action, running=True).softmax(dim=2)).amin(dim=0)
        losses = temperature * log_density - q
        if self.cloning:
            distance = self.cloning.loss(batch, self.policy.mode(batch.obs), q)
            losses = losses + self.settings.imitation * distance
        weight = batch.weight / average(batch.weight.mean())
        loss = (weight * losses).mean()
        entropy = -(weight * log_density.detach()).mean()
        self.actor_optimizer.minimize(loss + self.log_temperature * (entropy - self.target_entropy))
        return loss.detach(), entropy

    def _mean(self, chances: Tensor) -> Tensor:
        return (chances * self.values).sum(dim=-1)


def project(returns: Tensor, chances: Tensor) -> Tensor:
    """Share the chance of each return between the two nearest bins (Bellemare et al., 2017).

    All are [B, bins]. The mean is kept, unless a return lies outside the bins.
    """
    last = chances.shape[1] - 1
    place = ((returns + _LARGEST_VALUE) * (last / (2 * _LARGEST_VALUE))).clamp(0, last)
    below = place.floor().clamp_max(last - 1)
    upper_share = chances * (place - below)
    bins = below.long().clamp(0, last - 1)  # So NaN shows in the loss, and not as an index out of range.
    return (
        torch.zeros_like(chances)
        .scatter_add(1, bins, chances - upper_share)
        .scatter_add(1, bins + 1, upper_share)
    )
