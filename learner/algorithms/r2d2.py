"""R2D2: DQN with an LSTM, trained on sequences from stored state (Kapturowski et al., 2019)."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn

from apex_plumbing.sections import Fraction, whole
from learner.algorithm import per_sample
from learner.algorithms.dqn import DQNSettings, GreedyPolicy, QLearning
from learner.algorithms.imitation import conservative_loss
from learner.algorithms.value_rescaling import squash, unsquash
from learner.batch import Batch, Features
from learner.networks.encoder import Shapes, Torso
from learner.networks.parts import Parts
from learner.networks.q_values import q_head
from learner.networks.sets import Picks
from learner.settings import Layers, Positive, Steps, Width
from learner.sharing.split import average
from replay_service.data.spec import Columns, Spec
from replay_service.data.window import NOW, Window
from replay_service.settings import NStep


class R2D2Settings(DQNSettings):
    """The `algo` section of R2D2. The defaults suit short episodes."""

    fixed = (*DQNSettings.fixed, "lstm", "rescale_values")
    takes_hindsight = False
    has_mixer = False

    hidden: Layers = (64,)
    n_step: NStep = 5
    target_every: Annotated[int, whole(10**12)] = 50
    max_grad_norm: Positive | None = 10.0
    lstm: Width = 64
    """The width of the LSTM."""
    length: Steps = 16
    """The number of steps in a sequence that are trained on."""
    burn_in: Annotated[int, whole(100_000, least=0)] = 4
    """The number of steps before those, which only warm up the stored LSTM state."""
    overlap: Annotated[int, whole(100_000, least=0)] | None = None
    """The number of steps that neighbouring sequences share. `null` is half of `algo.length`."""
    priority_max_share: Fraction = 0.9
    """A sequence's priority is this share of its largest error, and the rest is its mean error."""
    rescale_values: bool = True
    """Learns a square root of the values, so that rewards need no clipping."""

    @model_validator(mode="after")
    def _sequences_advance(self) -> Self:
        if self.overlap is not None and self.overlap >= self.length:
            raise ValueError(f"algo.overlap ({self.overlap}) should be below algo.length ({self.length})")
        return self

    def window(self) -> Window:
        overlap = self.length // 2 if self.overlap is None else self.overlap
        return Window(self.gamma, self.n_step, self.length, self.burn_in, self.length - overlap)

    def unused(self, prioritized: bool) -> dict[str, str]:
        return {} if prioritized else {"algo.priority_max_share": "replay.prioritized"}

    def td_target(self, reward: Tensor, discount: Tensor, next_value: Tensor) -> Tensor:
        if self.rescale_values:
            return squash(reward + discount * unsquash(next_value))
        return reward + discount * next_value

    def priority(self, td_error: Tensor, valid: Tensor) -> Tensor:
        """[B, length] to [B]: a mix of each sequence's largest and mean error."""
        error = td_error.abs() * valid
        share = self.priority_max_share
        return share * error.amax(dim=1) + (1 - share) * error.sum(dim=1) / valid.sum(dim=1)


class RecurrentQ(nn.Module):
    def __init__(self, shapes: Shapes, parts: Parts, picks: Picks | None, settings: R2D2Settings) -> None:
        super().__init__()
        self.torso = Torso(shapes, settings)
        # Left padding must hold the state still, and that state is an episode's first: zero.
        # Without biases, zero input leaves zero state at zero. `present` stands in for the bias.
        self.lstm = nn.LSTM(self.torso.size + 1, settings.lstm, bias=False, batch_first=True)
        self.head = q_head(settings.lstm, parts, picks, settings.dueling)

    def forward(self, obs: Features, present: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs [B, T, ...] to values [B, T, actions], and the state after them."""
        x = self.torso({name: values.flatten(0, 1) for name, values in obs.items()})
        present = present[..., None].float()
        x = torch.cat([x.reshape(-1, present.shape[1], self.torso.size) * present, present], dim=2)
        hidden, cell = (part.contiguous() for part in state[None].chunk(2, dim=2))
        x, (hidden, cell) = self.lstm(x, (hidden, cell))
        return self.head(x, obs), torch.cat([hidden[0], cell[0]], dim=1)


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
        obs = {name: values[:, settings.burn_in :] for name, values in batch.obs.items()}
        all_q = self._unroll(self.online, batch, obs)
        with torch.no_grad():
            target_q = self._unroll(self.target.network, batch, obs)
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

    def _unroll(self, network: nn.Module, batch: Batch, obs: Features) -> Tensor:
        """Warm the stored state on the burn-in, without a gradient, and give the values of `obs`."""
        assert batch.present is not None
        burn_in = self.settings.burn_in
        state = batch.state
        if burn_in:
            with torch.no_grad():
                early = {name: values[:, :burn_in] for name, values in batch.obs.items()}
                _, state = network(early, batch.present[:, :burn_in], state)
        q: Tensor = network(obs, batch.present[:, burn_in:], state)[0]
        return q
