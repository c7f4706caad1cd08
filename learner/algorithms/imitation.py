"""The pull towards a dataset's actions. Without new steps, nothing else corrects an overrated action."""

import torch
from torch import Tensor

from learner.batch import Batch, Features
from learner.sharing.split import average
from replay_service.data.spec import ACTION_MASK

# TD3+BC has 0.4. That was too weak for recordings of greedy play, which show only one action in each place.
_CLONING_WEIGHT = 1.6


def conservative_loss(batch: Batch, all_q: Tensor, q: Tensor, obs: Features) -> Tensor:
    """CQL (Kumar et al., 2020): raises the recorded action's value `q` over all the legal ones."""
    if batch.recorded is None:
        return torch.zeros_like(q)
    if ACTION_MASK in obs:
        all_q = torch.where(obs[ACTION_MASK] > 0, all_q, q.detach()[..., None] - 1e4)
    recorded = batch.recorded.reshape(len(q), *[-1] * (q.ndim - 1))
    return recorded * (all_q.logsumexp(dim=-1) - q)


def cloning_loss(batch: Batch, action: Tensor, q: Tensor) -> Tensor:
    """TD3+BC (Fujimoto and Gu, 2021): the distance from the recorded action, in the units of `q`.

    `action` must have no noise. A pull on the noise would raise the temperature, and so itself.
    """
    if batch.recorded is None:
        return torch.zeros_like(batch.reward)
    distance = (action - batch.action).square().mean(dim=1)
    scale = average(q.detach().abs().mean()).clamp_min(1)  # Rare rewards leave all values near zero.
    return batch.recorded * distance * (_CLONING_WEIGHT * scale)
