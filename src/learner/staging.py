"""From a block of arrays to batches on the learner's device."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from learner.batch import Batch, Features
from learner.feed import Block
from learner.policy import Policy
from replay_service.spec import group
from replay_service.window import NEXT, NOW

_TENSORS = ("action", "reward", "discount", "n_step", "weight", "present", "state")


class Facts(NamedTuple):
    """What is reported of a batch. It is taken on the host, before the batch leaves."""

    steps: int  # Padding and burn-in aside.
    version: float  # Of the weights that acted, on average.
    effective_share: float  # (sum w)^2 / (B sum w^2)


def to_batches(block: Block, policy: Policy, device: torch.device) -> list[Batch]:
    """Move a block to the device in its stored dtypes, and encode its inputs there, all at once."""

    def moved(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device, non_blocking=True)

    tensors = {name: moved(block.columns[name]) for name in _TENSORS if name in block.columns}
    weight = tensors["weight"]  # Of each row in the normaliser's statistics; padding has none.
    if "present" in tensors:
        weight = weight[..., None] * tensors["present"]

    def encoded(prefix: str) -> list[Features]:
        stored = group(block.columns, prefix)
        if not stored:
            return [{}] * len(weight)
        rows = {name: moved(values).flatten(0, weight.ndim - 1) for name, values in stored.items()}
        if prefix == NOW:
            policy.preprocess.observe(rows, weight.flatten())
        rows = policy.preprocess(rows)
        return _unbind({name: values.unflatten(0, weight.shape) for name, values in rows.items()})

    parts = zip(encoded(NOW), encoded(NEXT), _unbind(tensors), strict=True)
    return [Batch(obs, next_obs, prioritized=block.prioritized, **rest) for obs, next_obs, rest in parts]


def facts(block: Block) -> list[Facts]:
    weight = block.columns["weight"].astype(np.float64)
    valid = block.columns["n_step"].reshape(len(weight), -1) > 0
    steps = valid.sum(axis=1)
    versions = (block.columns["version"].reshape(valid.shape) * valid).sum(axis=1, dtype=np.int64) / steps
    shares = weight.mean(axis=1) ** 2 / np.square(weight).mean(axis=1)
    return list(map(Facts, steps.tolist(), versions.tolist(), shares.tolist()))


def _unbind(tensors: Features) -> list[Features]:
    batches = zip(*(values.unbind() for values in tensors.values()), strict=True)
    return [dict(zip(tensors, batch, strict=True)) for batch in batches]
