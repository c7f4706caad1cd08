"""From a policy's action to the environment's."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from replay_service.settings import ConfigError
from replay_service.spec import ACTION_MASK, Spec

MAX_CHOICES = 2**16


class ActionDecoder(nn.Module):
    """Maps an index to a discrete action, or [-1, 1] to each dimension's bounds. This happens once."""

    table: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        leaf = spec.action
        self._shape, self._discrete = leaf.shape, leaf.kind == "discrete"
        self._whole = np.dtype(leaf.dtype).kind != "f"
        low, high = leaf.bounds()
        if self._discrete:
            count = math.prod(leaf.choices())
            if count > MAX_CHOICES:
                raise ConfigError(
                    f"the action space has {count:,} combinations; the limit is {MAX_CHOICES:,}"
                )
            if (mask := spec.leaves.get(ACTION_MASK)) and mask.shape != (count,):
                raise ConfigError(
                    f"{ACTION_MASK} has shape {mask.shape}; it needs one entry an action: ({count},)"
                )
            table = np.stack(np.unravel_index(np.arange(count), leaf.choices()), axis=1) + low.astype(
                np.int64
            )
            self.register_buffer("table", torch.tensor(table.reshape(count, *leaf.shape)), persistent=False)
        elif np.isfinite([low, high]).all():
            self.register_buffer("low", torch.tensor(low), persistent=False)
            self.register_buffer("high", torch.tensor(high), persistent=False)
        else:
            raise ConfigError("the action space has infinite bounds; give its Box finite ones, or wrap it")

    def forward(self, action: Tensor) -> Tensor:
        if self._discrete:
            return self.table.index_select(0, action)
        scaled = torch.clamp(
            self.low + (action.double() + 1) / 2 * (self.high - self.low), self.low, self.high
        )
        return (scaled.round() if self._whole else scaled).reshape(-1, *self._shape)
