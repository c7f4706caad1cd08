"""The pull towards a dataset's actions. Without new steps, nothing else corrects an overrated action."""

import torch
from torch import Tensor, nn

from learner.batch import Batch, Features
from learner.networks.encoder import Shapes, Torso
from learner.networks.parts import Parts
from learner.optimizer import Adam
from learner.settings import AlgoSettings
from learner.sharing.split import average
from replay_service.data.spec import ACTION_MASK

# TD3+BC has 0.4. That was too weak for recordings of greedy play, which show only one action in each place.
_CLONING_WEIGHT = 1.6
_PREDICTOR_WIDTH = 64
_ERROR_STEP = 0.02  # The predictor's error is that of about the last fifty batches.
_UNIFORM_VARIANCE = 1 / 3  # Of an action drawn evenly from [-1, 1].


def conservative_loss(batch: Batch, parts: Parts, all_q: Tensor, q: Tensor, obs: Features) -> Tensor:
    """CQL (Kumar et al., 2020): raises the recorded action's value `q` over all the legal ones."""
    if batch.recorded is None:
        return torch.zeros_like(q)
    if ACTION_MASK in obs:
        all_q = torch.where(obs[ACTION_MASK] > 0, all_q, q.detach()[..., None] - 1e4)
    recorded = batch.recorded.reshape(len(q), *[-1] * (q.ndim - 1))
    return recorded * (parts.table(all_q, -torch.inf).logsumexp(dim=-1).mean(dim=-1) - q)


def cloning_loss(batch: Batch, action: Tensor, q: Tensor) -> Tensor:
    """TD3+BC (Fujimoto and Gu, 2021): the distance from the recorded action, in the units of `q`.

    `action` must have no noise. A pull on the noise would raise the temperature, and so itself.
    """
    if batch.recorded is None:
        return torch.zeros_like(batch.reward)
    distance = (action - batch.action).square().mean(dim=1)
    scale = average(q.detach().abs().mean()).clamp_min(1)  # Rare rewards leave all values near zero.
    return batch.recorded * distance * (_CLONING_WEIGHT * scale)


class Cloning:
    """`cloning_loss`, as strong as the recordings are narrow.

    Random play has tried every action, so the values need no help, and its mean action is not worth copying.
    A small network learns to predict the recorded action, and its error tells such data from a player's.
    """

    def __init__(self, shapes: Shapes, action_size: int, settings: AlgoSettings) -> None:
        small = settings.model_copy(update={"hidden": (_PREDICTOR_WIDTH,), "encoder": None})
        self.predictor = nn.Sequential(Torso(shapes, small), nn.Linear(_PREDICTOR_WIDTH, action_size))
        self.optimizer = Adam(self.predictor.parameters(), settings.lr)
        self.error = torch.zeros(())

    def loss(self, batch: Batch, action: Tensor, q: Tensor) -> Tensor:
        """[B]. It also trains the predictor."""
        if batch.recorded is not None:
            errors = (self.predictor(batch.obs) - batch.action).square().mean(dim=1)
            share = average(batch.recorded.float().mean())
            error = (batch.recorded * errors).mean() / share.clamp_min(1e-12)
            self.optimizer.minimize(error)
            self.error.lerp_(average(error.detach()), _ERROR_STEP * (share > 0))
        return strength(self.error) * cloning_loss(batch, action, q)


def strength(error: Tensor) -> Tensor:
    """Near 1 while the recorded actions can be predicted, and 0 if they vary as much as uniform ones do."""
    return (1 - (error / _UNIFORM_VARIANCE).square()).clamp_min(0)
