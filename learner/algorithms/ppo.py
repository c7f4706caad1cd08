"""Asynchronous PPO (Schulman et al., 2017), with V-trace for the workers' lag. See docs/ppo.md.

There are three policies: mu acted, pi0 is the learner's when a batch arrives, and pi is the one being
trained. V-trace runs once a batch on pi0 / mu and the surrogate clips pi / pi0, so pi / mu enters once.
The clip also holds pi near mu, or stale batches would each push it a full step further the same way.
"""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from apex_plumbing.sections import ConfigError, Fraction, between, whole
from learner.algorithm import Algorithm, per_sample
from learner.algorithms.many_envs import on_policy_sizes
from learner.algorithms.vtrace import vtrace
from learner.batch import Batch, Features
from learner.compiling.loops import for_each
from learner.networks.distributions import Categorical, Gaussian
from learner.networks.encoder import Torso
from learner.networks.reward_scale import RewardScale
from learner.optimizer import Adam
from learner.policy import Policy
from learner.settings import AlgoSettings, Layers, OnPolicy, Positive, SplitUnit, Steps, Width
from learner.sharing.split import present_split
from replay_service.data.spec import Spec
from replay_service.data.window import Window

_LARGEST_LOG = 20.0  # Of a ratio, which a narrow Gaussian could otherwise make infinite.
_TINY = 1e-30  # Keeps zero from dividing zero. A larger one would hide rewards in small units.
_BATCH = 2048
_SCALE_BATCHES = 20  # The critic's units follow the targets of about this many batches.


class PPOSettings(AlgoSettings):
    """The `algo` section of PPO."""

    fixed = (*AlgoSettings.fixed, "lstm", "initial_std")
    has_critic = True

    hidden: Layers = (64, 64)
    layer_norm: bool = False
    max_grad_norm: Positive | None = 0.5
    rollout: Steps = 32
    """The number of steps that an environment takes with one version of the weights."""
    max_lag: Annotated[int, whole(100_000, least=0)] = 2
    """The most updates between an action and training on it. Older steps are dropped. 0 is synchronous PPO.
    See docs/ppo.md#lag."""
    epochs: Annotated[int, whole(10_000)] = 4
    """The number of passes over each batch."""
    minibatch_size: Annotated[int, whole(2**22)] = 256
    """The number of steps in one gradient step."""
    gae_lambda: Fraction = 0.95
    """GAE's lambda: how fast later errors fade in an advantage."""
    clip: Positive = 0.2
    """The clip range of the surrogate loss."""
    rho_clip: Positive = 1.0
    """V-trace's cap on the importance ratio in a step's own error. See docs/ppo.md#the-ratio-enters-once."""
    c_clip: Positive = 1.0
    """V-trace's cap on the importance ratio by which later errors reach earlier steps."""
    value_weight: Positive = 0.5
    """The weight of the critic's loss."""
    entropy_weight: Annotated[float, between(0, 1e6)] = 0.01
    """The weight of the entropy bonus."""
    normalize_advantages: bool = True
    """Standardises the advantages in each batch."""
    initial_std: Positive | None = None
    """For Box actions, the Gaussian's standard deviation at the start. `null` is 0.6."""
    lstm: Width | None = None
    """The width of an LSTM in the policy. `null` has none."""
    length: Steps = 8
    """The number of steps that the LSTM is unrolled for in training."""

    def window(self) -> Window:
        return Window(self.gamma)

    def on_policy(self) -> OnPolicy:
        return OnPolicy(self.rollout, self.max_lag)

    def gradient_steps(self, batch_size: int) -> float:
        return self.epochs * max(batch_size / self.minibatch_size, 1)

    def split_unit(self) -> SplitUnit:
        return SplitUnit(rows=self.length if self.lstm else 1, minibatch_key="minibatch_size")

    def unused(self, prioritized: bool) -> dict[str, str]:
        return {"algo.n_step": "algo.name"} | ({} if self.lstm else {"algo.length": "algo.lstm"})


class StochasticPolicy(Policy):
    """The critic stays with the learner, so workers run the actor alone."""

    actions = "any"
    stored_notes = ("log_prob",)

    def __init__(self, spec: Spec, settings: PPOSettings) -> None:
        super().__init__(spec, settings)
        self.reward_scale = RewardScale(settings.window())
        self.torso = Torso(self.preprocess.shapes, settings)
        self.lstm = nn.LSTMCell(self.torso.size, settings.lstm) if settings.lstm else None
        self.state_size = 2 * (settings.lstm or 0)
        size = settings.lstm or self.torso.size
        self.head: Gaussian | Categorical
        if spec.action.kind == "box":
            self.head = Gaussian(size, self.action_size, settings.initial_std or 0.6)
        elif settings.initial_std is None:
            self.head = Categorical(size, spec.factors, self.preprocess.picks)
        else:
            raise ConfigError("algo.initial_std has no effect with discrete actions: remove it")

    def decide(
        self, obs: Features, state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor, Features]:
        x, state = self.remember(self.torso(obs), state)
        action, log_prob = self.head.choose(x, obs, rng)
        return action, state, {"log_prob": log_prob}

    def remember(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        if self.lstm is None:
            return x, state
        hidden, cell = self.lstm(x, state.chunk(2, dim=1))
        return hidden, torch.cat([hidden, cell], dim=1)


class Targets(NamedTuple):
    """What all epochs over a batch train towards, each [B].

    Attributes:
        bound: the pi / pi0 beyond which a step's advantage pays no more.
        value: in the critic's units.
    """

    log_prob: Tensor
    advantage: Tensor
    bound: Tensor
    value: Tensor


class PPO(Algorithm):
    """Asynchronous PPO. A subclass may override `actor_loss` and `critic_loss`, and extend `Settings`."""

    Settings = PPOSettings
    Policy = StochasticPolicy
    capturable = True
    settings: PPOSettings
    policy: StochasticPolicy

    def __init__(self, policy: StochasticPolicy, settings: PPOSettings, rng: torch.Generator) -> None:
        super().__init__(policy, settings, rng)
        self.critic = Torso(policy.preprocess.critic_shapes, settings)
        self.value_head = nn.Linear(self.critic.size + (settings.lstm or 0), 1)
        nn.init.zeros_(self.value_head.weight)
        nn.init.zeros_(self.value_head.bias)
        # The critic gives values in standard units, so that one step size suits any scale of reward.
        self.scale = torch.tensor([0.0, 0.0, 1.0])  # Batches seen; the values' offset; their variance.
        parameters = [*policy.parameters(), *self.critic.parameters(), *self.value_head.parameters()]
        self.optimizer = Adam(parameters, settings.lr, settings.max_grad_norm)
        self.length = settings.length if settings.lstm else 1

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        rollout, minibatch = (cls.Settings.model_fields[key].default for key in ("rollout", "minibatch_size"))
        usual = {"learner.batch_size": _BATCH, "eval.every_steps": 10_000}
        return usual | on_policy_sizes(given, _BATCH, rollout, minibatch)

    def update(self, batch: Batch) -> tuple[None, dict[str, Tensor]]:
        size = len(batch.reward)
        device = batch.reward.device
        # [sequences, length]. The last one is filled up with the batch's first steps.
        rows = (torch.arange(size + -size % self.length, device=device) % size).view(-1, self.length)
        with torch.no_grad():
            targets, metrics = self.targets(batch, rows)
        orders = [
            torch.randperm(len(rows), generator=self.rng, device=device) for _ in range(self.settings.epochs)
        ]
        epochs = for_each(partial(self._epoch, batch, targets), rows[torch.stack(orders)])
        loss, entropy, log_ratio, clipped = (values[-1] for values in epochs)
        return None, metrics | {
            "loss": loss.mean(),
            "entropy": entropy.mean(),
            "kl": (log_ratio.expm1() - log_ratio).mean(),
            "clip_fraction": clipped.float().mean(),
        }

    def _epoch(self, batch: Batch, targets: Targets, rows: Tensor) -> tuple[Tensor, ...]:
        """A step on each minibatch of `rows`. Returns what `loss` does, joined over them."""

        def step(minibatch: Tensor) -> tuple[Tensor, ...]:
            split = present_split().of(len(minibatch))
            loss, entropy, log_ratio, clipped = self.loss(batch, split.own(minibatch), targets)
            self.optimizer.minimize(loss)
            return loss.detach(), entropy, split.joined(log_ratio), split.joined(clipped)

        size = min(max(self.settings.minibatch_size // self.length, 1), len(rows))
        full = len(rows) - len(rows) % size
        seen = [for_each(step, rows[:full].unflatten(0, (-1, size)))]
        if full < len(rows):
            seen.append(step(rows[full:]))
        return tuple(torch.cat([part.flatten() for part in parts]) for parts in zip(*seen, strict=True))

    def targets(self, batch: Batch, rows: Tensor) -> tuple[Targets, dict[str, Tensor]]:
        """Judge a batch once, by the policy and the critic as they are before training on it."""
        assert batch.continues is not None
        settings = self.settings
        size = len(batch.reward)
        split = present_split().of(len(rows))
        log_prob, *values = (split.joined(own)[:size] for own in self._judge(batch, split.own(rows)))
        _, offset, variance = self.scale
        value, next_value = (offset + variance.sqrt() * normalized for normalized in values)

        ratio = self.ratio(log_prob, batch)
        level = self.policy.reward_scale.level  # The critic has a unit of its own.
        td_error = level.centred(batch.reward, batch.n_step) + batch.discount * next_value - value
        carried = batch.discount * batch.continues
        error, advantage, rho = vtrace(
            td_error, carried, ratio, settings.gae_lambda, settings.rho_clip, settings.c_clip
        )
        if settings.normalize_advantages:  # Before rho: under mu, a shift of rho * advantage is a bias.
            advantage = advantage - (rho * advantage).sum() / (rho.sum() + 1e-8)
            advantage = advantage / ((rho * advantage).square().mean().sqrt() + _TINY)
        target = value + error
        metrics = {
            # The margin keeps rounding from counting as a cap when the policies are equal.
            "capped_share": (ratio > 1.001 * min(settings.rho_clip, settings.c_clip)).float().mean(),
            "explained_variance": 1 - error.var(correction=0) / (target.var(correction=0) + _TINY),
            "value_mean": value.mean() + level.offset,
        }
        bound = self.bound(advantage, ratio)
        return Targets(log_prob, rho * advantage, bound, self._standardized(target, error)), metrics

    def ratio(self, log_prob: Tensor, batch: Batch) -> Tensor:
        """pi0 / mu."""
        return (log_prob - batch.notes["log_prob"]).clamp_(-_LARGEST_LOG, _LARGEST_LOG).exp()

    def bound(self, advantage: Tensor, ratio: Tensor) -> Tensor:
        """The pi / pi0 at which it, or pi / mu, first passes the clip in the advantage's direction."""
        clip = self.settings.clip
        return torch.where(advantage > 0, (1 + clip) / ratio.clamp(min=1), (1 - clip) / ratio.clamp(max=1))

    def loss(self, batch: Batch, rows: Tensor, targets: Targets) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The loss on some rows and their mean entropy; for each, log(pi / pi0) and whether it is clipped."""
        settings = self.settings
        log_prob, entropy, value, _ = self._evaluate(batch, rows)
        before, advantage, bound, target = (values.index_select(0, rows.flatten()) for values in targets)
        log_ratio = (log_prob - before).clamp(max=_LARGEST_LOG)
        ratio = log_ratio.exp()
        actor_loss = per_sample(self.actor_loss(ratio, advantage, bound), ratio, "actor_loss").mean()
        critic_loss = per_sample(self.critic_loss(value, target), value, "critic_loss").mean()
        loss = settings.value_weight * critic_loss + actor_loss - settings.entropy_weight * entropy
        return loss, entropy.detach(), log_ratio.detach(), ratio.detach() * advantage > bound * advantage

    def actor_loss(self, ratio: Tensor, advantage: Tensor, bound: Tensor) -> Tensor:
        """[B]: the clipped surrogate loss of each step of a minibatch.

        Args:
            ratio: the probability of the step's action now, over that when the batch arrived.
            bound: the ratio at which `algo.clip` sets in, in the direction of the advantage.
        """
        return -torch.min(ratio * advantage, bound * advantage)

    def critic_loss(self, value: Tensor, target: Tensor) -> Tensor:
        """[B]: the critic's loss on each step of a minibatch. Both arguments are standardised."""
        return nn.functional.mse_loss(value, target, reduction="none")

    def _judge(self, batch: Batch, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For rows [sequences, length], flattened: log pi, the value, and that of the next observation."""
        log_prob, _, value, memory = self._evaluate(batch, rows)
        next_obs = {name: values.index_select(0, rows.flatten()) for name, values in batch.next_obs.items()}
        if self.settings.lstm:
            memory, _ = self.policy.remember(self.policy.torso(next_obs), memory)
        return log_prob, value, self._value(next_obs, memory)

    def _evaluate(self, batch: Batch, rows: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For rows [sequences, length], flattened: log pi, the mean entropy, the value, the next state."""
        flat = rows.flatten()
        obs = {name: values.index_select(0, flat) for name, values in batch.obs.items()}
        x = self.policy.torso(obs)
        memory = state = x[:, :0]
        if batch.state is not None:
            x, state = self._unroll(x.view(*rows.shape, -1), batch, rows)
            memory = x
        log_prob, entropy = self.policy.head.judge(x, obs, batch.action.index_select(0, flat))
        return log_prob, entropy, self._value(obs, memory), state

    def _unroll(self, x: Tensor, batch: Batch, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Wherever a sequence starts or its stream breaks, it takes up the state that the worker had."""
        assert batch.state is not None and batch.continues is not None
        stored = batch.state[rows]
        continues = batch.continues[rows]
        state = stored[:, 0]
        steps = []
        for t in range(rows.shape[1]):
            if t:
                state = torch.where(continues[:, t - 1, None], state, stored[:, t])
            hidden, state = self.policy.remember(x[:, t], state)
            steps.append((hidden, state))
        hidden, state = (torch.stack(part, dim=1).flatten(0, 1) for part in zip(*steps, strict=True))
        return hidden, state

    def _value(self, obs: Features, memory: Tensor) -> Tensor:
        x = self.critic(obs)
        return self.value_head(torch.cat([x, memory], dim=1) if memory.shape[1] else x).squeeze(1)

    def _standardized(self, target: Tensor, error: Tensor) -> Tensor:
        """The offset takes the mean error at once. A network would bend to follow it, most at large inputs,
        and normalised advantages would turn that bend into a reward."""
        count, offset, variance = self.scale
        variance.lerp_(target.var(correction=0) + _TINY, 1 / count.add_(1).clamp_(max=_SCALE_BATCHES))
        return (target - offset.add_(error.mean())) / variance.sqrt()
