"""The costs that `constraints` names, which come in each step's `info`.

An array of costs has one for each key on its last axis, and NaN where `info` lacked the key.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from actors.envs.reading.info_values import values_under
from replay_service.data.costs import COST
from replay_service.data.spec import Columns

_LARGEST = 1e30  # Replay sums costs in float32.


def read_costs(keys: Sequence[str], info: Any) -> np.ndarray:
    values = values_under(keys, info)
    for key, value in values.items():
        if isinstance(value, str) or abs(value) > _LARGEST:
            raise ValueError(f"constraints: a cost is one finite number, and info[{key!r}] is {value}")
    return np.array([values.get(key, np.nan) for key in keys], np.float64)


def added(sums: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """A sum stays NaN until its key has come."""
    return np.where(np.isnan(sums), costs, sums + np.nan_to_num(costs))


def step_columns(keys: Sequence[str], costs: np.ndarray) -> Columns:
    """For rows. A step without a key has cost nothing."""
    return episode_columns(keys, np.nan_to_num(costs).astype(np.float32))


def episode_columns(keys: Sequence[str], sums: np.ndarray) -> Columns:
    """For `Arrival.ended`."""
    return {COST + key: sums[:, place] for place, key in enumerate(keys)}
