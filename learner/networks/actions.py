"""From a policy's action to the environment's."""

import math
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from apex_plumbing.sections import ConfigError
from replay_service.data.spec import ACTION_MASK, Spec, strides

MAX_COMBINATIONS = 2**53  # An index is exact up to here, also as a bound in float64.
_UNBOUNDED = 1e18  # People write the largest value of a dtype for infinity.

Values = TypeVar("Values", Tensor, np.ndarray)


class ActionDecoder(nn.Module):
    """Maps an index to a discrete action, or [-1, 1] to each dimension's bounds."""

    strides: Tensor
    choices: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        leaf = spec.action
        self._shape = leaf.shape
        self._discrete = leaf.kind == "discrete"
        self._whole = np.dtype(leaf.dtype).kind != "f"
        low, high = self._bounds = leaf.bounds()
        if self._discrete:
            choices = leaf.choices()
            mask = spec.leaves.get(ACTION_MASK)
            if (count := math.prod(choices)) > MAX_COMBINATIONS:
                raise ConfigError(
                    f"the action space has 2**{math.log2(count):.0f} combinations; the limit is 2**53. "
                    "Declare it as a Box of whole numbers, which xqc, sac and ppo take"
                )
            if mask and mask.shape != (sum(spec.factors),):
                raise ConfigError(
                    f"{ACTION_MASK} has shape {mask.shape}; it needs one entry an action: ({count},)"
                )
            for name, values in ("strides", strides(choices)), ("choices", choices), ("low", low):
                self.register_buffer(name, torch.tensor(values).long(), persistent=False)
            self._plain = choices == (count,) and not low.any()
        elif (np.abs([low, high]) < _UNBOUNDED).all():
            self.register_buffer("low", torch.tensor(low), persistent=False)
            self.register_buffer("high", torch.tensor(high), persistent=False)
        else:
            raise ConfigError("the action space has infinite bounds; give its Box finite ones, or wrap it")

    def forward(self, action: Tensor) -> Tensor:
        if self._discrete:
            chosen = action if self._plain else action[:, None] // self.strides % self.choices + self.low
            return chosen.reshape(-1, *self._shape)
        return self._scaled(action.double(), self.low, self.high)

    def on_arrays(self, action: np.ndarray) -> np.ndarray:
        """As `forward`. On so few numbers, numpy's arithmetic costs a fraction of torch's."""
        if not self._discrete:
            return self._scaled(action.astype(np.float64), *self._bounds)
        return action.reshape(-1, *self._shape) if self._plain else self(torch.from_numpy(action)).numpy()

    def _scaled(self, action: Values, low: Values, high: Values) -> Values:
        scaled: Any = (low + (action + 1) / 2 * (high - low)).clip(low, high)
        return (scaled.round() if self._whole else scaled).reshape(-1, *self._shape)
