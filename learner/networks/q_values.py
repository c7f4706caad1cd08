"""Action values, and the choice among them."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from apex_plumbing.sections import ConfigError
from learner.batch import Features
from learner.networks.encoder import Shapes, Torso
from learner.settings import AlgoSettings
from replay_service.data.spec import ACTION_MASK, Columns, Spec

MAX_ACTIONS = 2**16


def action_count(spec: Spec) -> int:
    """A Q-network has an output for each combination of a discrete action's elements."""
    count = math.prod(spec.factors)
    if count > MAX_ACTIONS:
        raise ConfigError(
            f"the action space has {count:,} combinations; the limit is {MAX_ACTIONS:,}: use ppo"
        )
    if ACTION_MASK in spec.leaves and len(spec.factors) > 1:
        raise ConfigError(f"{ACTION_MASK} needs one entry for each of the {count} combinations; or use ppo")
    return count


class QHead(nn.Module):
    """Q = V + A - mean(A) if `dueling` (Wang et al., 2016), with V and A from one layer."""

    value_less_mean: Tensor

    def __init__(self, size: int, count: int, dueling: bool) -> None:
        super().__init__()
        self._dueling = dueling
        self.linear = nn.Linear(size, count + dueling)
        self.register_buffer(
            "value_less_mean", torch.tensor([[1.0]] + [[-1 / count]] * count), persistent=False
        )

    def forward(self, x: Tensor) -> Tensor:
        out = self.linear(x)
        return out[..., 1:] + out @ self.value_less_mean if self._dueling else out


class QNetwork(nn.Module):
    """Inputs to [N, actions]."""

    def __init__(self, shapes: Shapes, actions: int, settings: AlgoSettings, dueling: bool) -> None:
        super().__init__()
        self.torso = Torso(shapes, settings)
        self.head = QHead(self.torso.size, actions, dueling)

    def forward(self, obs: Features) -> Tensor:
        return self.head(self.torso(obs))


def greedy(q: Tensor, obs: Features) -> Tensor:
    """The best legal action. With none legal, as on some final observations, the first one."""
    if ACTION_MASK in obs:
        q = q.masked_fill(obs[ACTION_MASK] <= 0, -torch.inf)
    return q.argmax(dim=-1)


def noted_values(batch: Columns, prefix: str) -> tuple[np.ndarray, np.ndarray]:
    """All action values that a worker noted at some rows, and the best legal one of each row."""
    q = batch[f"{prefix}note:q"]
    mask = batch.get(prefix + ACTION_MASK)
    best = (q if mask is None else np.where(mask > 0, q, -np.inf)).argmax(axis=-1)
    return q, pick(q, best)


def pick(q: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.take_along_axis(q, index[..., None], axis=-1)[..., 0]
