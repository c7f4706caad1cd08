"""R2D2: DQN with an LSTM, trained on sequences from stored state (Kapturowski et al., 2019)."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from apex_plumbing.sections import Fraction, whole
from learner.algorithm import per_sample
from learner.algorithms.dqn import DQNSettings, GreedyPolicy, QLearning
from learner.algorithms.imitation import conservative_loss
from learner.algorithms.value_rescaling import squash, unsquash
from learner.batch import Batch, Features
from learner.networks.encoder import Shapes, Torso
from learner.networks.memory import after_burn_in, new_lstm, run_lstm, unrolled
from learner.networks.parts import Parts
from learner.networks.q_values import q_head
from learner.networks.sets import Picks
from learner.sequences import sequence_priority
from learner.settings import Layers, Positive, SequenceSettings, Width
from learner.sharing.split import average
from replay_service.data.spec import Columns, Spec
from replay_service.data.window import NOW
from replay_service.settings import NStep


class R2D2Settings(SequenceSettings, DQNSettings):
    """The `algo` section of R2D2. The defaults suit short episodes."""

    fixed = (*DQNSettings.fixed, "lstm", "rescale_values")
    has_mixer = False

    hidden: Layers = (64,)
    n_step: NStep = 5
    target_every: Annotated[int, whole(10**12)] = 50
    max_grad_norm: Positive | None = 10.0
    lstm: Width = 64
    """The width of the LSTM."""
    priority_max_share: Fraction = 0.9
    """A sequence's priority is this share of its largest error, and the rest is its mean error."""
    rescale_values: bool = True
    """Learns a square root of the values, so that rewards need no clipping."""

    def unused(self, prioritized: bool) -> dict[str, str]:
        return {} if prioritized else {"algo.priority_max_share": "replay.prioritized"}

    def td_target(self, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
        if self.rescale_values:
            return squash(reward + discount * unsquash(next_value))
        return reward + discount * next_value

    def priority(self, td_error: Tensor, valid: Tensor) -> Tensor:
        """[B, length] to [B]: a mix of each sequence's largest and mean error."""
        return sequence_priority(td_error, valid, self.priority_max_share)


class RecurrentQ(nn.Module):
    def __init__(self, shapes: Shapes, parts: Parts, picks: Picks | None, settings: R2D2Settings) -> None:
        super().__init__()
        self.torso = Torso(shapes, settings)
        self.lstm = new_lstm(self.torso, settings.lstm)
        self.head = q_head(settings.lstm, parts, picks, settings.dueling)

    def forward(self, obs: Features, present: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs [B, T, ...] to values [B, T, actions], and the state after them."""
        x, state = run_lstm(self.torso, self.lstm, obs, present, state)
        return self.head(x, obs), state


class RecurrentQPolicy(GreedyPolicy):
    settings: R2D2Settings

    def __init__(self, spec: Spec, settings: R2D2Settings) -> None:
        super().__init__(spec, settings)
        self.network = RecurrentQ(self.preprocess.shapes, self.parts, self.preprocess.picks, settings)
        self.state_size = 2 * settings.lstm

    def decide(
        self, obs: Features, state: Tensor, rng: np.random.Generator | None
    ) -> tuple[Tensor, Tensor, Features]:
        row = {name: values[:, None] for name, values in obs.items()}
        q, state = self.network(row, torch.ones_like(state[:, :1]), state)
        return self.parts.best(q[:, 0], obs), state, {"q": q[:, 0]}

    def first_priorities(self, batch: Columns) -> np.ndarray:
        q, value = (values[:, self.settings.burn_in :] for values in self.noted_values(batch, NOW))
        length = self.settings.length
        next_value = np.take_along_axis(value.numpy(), np.arange(length) + batch["n_step"], axis=1)
        reward = self.reward_scale.scaled_in_worker(batch["reward"], batch["n_step"])
        target = self.settings.td_target(*map(torch.from_numpy, (reward, batch["discount"], next_value)))
        td_error = target - self.parts.value(q[:, :length], torch.from_numpy(batch["action"]))
        priorities: np.ndarray = self.settings.priority(
            td_error, torch.from_numpy(batch["n_step"] > 0)
        ).numpy()
        return priorities


class R2D2(QLearning):
    """DQN with an LSTM, on sequences. A subclass may override `loss`, and extend `Settings`."""

    Settings = R2D2Settings
    Policy = RecurrentQPolicy
    settings: R2D2Settings

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(given) | {
            "learner.batch_size": 32,
            "replay.alpha": 0.9,
            "replay.beta": 0.6,
            "views": {"last_actions": 1},
        }

    def update(self, batch: Batch) -> tuple[Tensor | None, dict[str, Tensor]]:
        settings = self.settings
        parts = self.policy.parts
        batch = self.policy.reward_scale.scaled(batch)
        valid = batch.n_step > 0
        obs = after_burn_in(batch.obs, settings.burn_in)
        all_q = unrolled(self.online, batch, settings.burn_in)
        with torch.no_grad():
            target_q = unrolled(self.target.network, batch, settings.burn_in)
            value = parts.value(target_q, parts.best(all_q if settings.double else target_q, obs))
            next_value = value.gather(1, torch.arange(settings.length, device=value.device) + batch.n_step)
            target = settings.td_target(batch.reward, batch.discount, next_value)
        q = parts.value(all_q[:, : settings.length], batch.action)
        losses = per_sample(self.loss(batch, q, target), q, "loss")
        if settings.imitation:
            trained = {name: values[:, : settings.length] for name, values in obs.items()}
            pull = conservative_loss(batch, parts, all_q[:, : settings.length], q, trained)
            losses = losses + settings.imitation * pull
        steps = average(valid.sum(dtype=losses.dtype))
        loss = (batch.weight[:, None] * valid * losses).sum() / steps
        self.optimizer.minimize(loss)

        q = q.detach()
        value = self.policy.reward_scale.unscaled(unsquash(q) if settings.rescale_values else q)
        priority = settings.priority(target - q, valid) if batch.prioritized else None
        return priority, {"loss": loss.detach(), "q_mean": (value * valid).sum() / steps}

    def loss(self, batch: Batch, q: Tensor, target: Tensor) -> Tensor:
        """[B, length]: each step's loss. `update` leaves out the padding, and weighs and averages the rest.

        Under `algo.rescale_values`, `q` and `target` are the rescaled values.
        """
        return 0.5 * (target - q).square()
