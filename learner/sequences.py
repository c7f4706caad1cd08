"""A batch of sequences, turned into the transitions that the usual losses take."""

import torch
from torch import Tensor

from learner.batch import Batch, Features


def as_transitions(batch: Batch, burn_in: int) -> Batch:
    """[B, length] becomes [B * length]. The first `burn_in` rows of `batch.obs` are passed over.

    A sequence that ends early is filled up with its own first steps, which share their weights with the
    copies. So no padding reaches a loss, or the statistics of a batch normalisation.
    """
    count, length = batch.n_step.shape
    device = batch.n_step.device
    steps = (batch.n_step > 0).sum(dim=1, keepdim=True).clamp_min(1)
    at = torch.arange(length, device=device) % steps
    copies = (length - 1 - at) // steps + 1

    def picked(values: Tensor, places: Tensor) -> Tensor:
        firsts = values.shape[1] * torch.arange(count, device=device)[:, None]
        return values.flatten(0, 1).index_select(0, (firsts + places).flatten())

    def inputs(places: Tensor) -> Features:
        return {name: picked(values, burn_in + places) for name, values in batch.obs.items()}

    return Batch(
        obs=inputs(at),
        next_obs=inputs(at + batch.n_step.gather(1, at)),
        action=picked(batch.action, at),
        reward=picked(batch.reward, at),
        discount=picked(batch.discount, at),
        n_step=picked(batch.n_step, at),
        weight=(batch.weight[:, None] / copies).flatten(),
        prioritized=batch.prioritized,
        recorded=None if batch.recorded is None else picked(batch.recorded, at),
    )


def sequence_priority(error: Tensor, valid: Tensor, max_share: float) -> Tensor:
    """[B, length] to [B]: a mix of each sequence's largest and mean error (Kapturowski et al., 2019)."""
    error = error.abs() * valid
    return max_share * error.amax(dim=1) + (1 - max_share) * error.sum(dim=1) / valid.sum(dim=1)
