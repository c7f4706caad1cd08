"""What a sample reads around its anchor row.

A row is one observation arriving at one agent, with the reward and flags that came with it, and
then the action chosen. L steps make L + 1 rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from replay_service.n_step import n_step_return
from replay_service.spec import Columns
from replay_service.views import Views

NOW, NEXT, NOTE = "now:", "next:", "note:"  # Prefixes of a batch's grouped columns.

_PER_STEP = ("action", "env", "episode", "step", "version")


@dataclass(frozen=True)
class Window:
    """The shape of one training sample.

    Attributes:
        gamma: the discount.
        n_step: how many rewards a return sums before it bootstraps.
        length: steps trained on, from the anchor on. None reads one transition, with no time axis.
        burn_in: rows before the anchor that only warm a recurrent state.
        stride: steps from one anchor of an episode to the next; at most `length`.
    """

    gamma: float
    n_step: int = 1
    length: int | None = None
    burn_in: int = 0
    stride: int = 1

    @property
    def steps(self) -> int:
        """The most steps that one sample trains on."""
        return self.length or 1

    @property
    def ahead(self) -> int:
        """Rows needed after the anchor."""
        return self.steps - 1 + self.n_step

    def behind(self, views: Views) -> int:
        """Rows needed before the anchor."""
        return self.burn_in + views.lookback


def read(
    window: Window, views: Views, rows: Mapping[str, np.ndarray], anchor: np.ndarray, after: np.ndarray
) -> Columns:
    """Gather B windows. What lies outside an episode is zero, or masked.

    Args:
        rows: columns, read as rings: row i is at i modulo their length.
        anchor: [B], each window's first trained row.
        after: [B], how many rows of the same episode follow it, up to `window.ahead`.

    Returns:
        For transitions, [B, ...]: the inputs at the anchor (`now:`) and where its return
        bootstraps (`next:`); no row between them is copied. For sequences, the inputs (`now:`) of
        all burn_in + length + n_step rows, which `present` masks, and the rest as [B, length, ...].
    """
    size, n = len(rows["step"]), window.n_step
    anchor, after = anchor[:, None], after[:, None]

    def take(name: str, at: np.ndarray) -> np.ndarray:
        return rows[name].take(at, axis=0)

    def inputs(at: np.ndarray, prefix: str) -> Columns:
        flat = at.ravel()
        step = take("step", flat)

        def past(name: str, depth: int) -> np.ndarray:
            newest = int(name == "action")
            if depth + newest == 1:
                return take(name, flat[:, None])
            back = np.arange(depth - 1 + newest, newest - 1, -1)
            values = take(name, (flat[:, None] - back) % size)
            values[back > step[:, None]] = 0
            return values

        found = views.evaluate(past, step)
        found = {name: values.reshape(at.shape + values.shape[1:]) for name, values in found.items()}
        found |= {name: take(name, at) for name in rows if name.startswith(NOTE)}
        return {prefix + name: values for name, values in found.items()}

    offset = np.arange(window.steps)
    steps = np.maximum(np.minimum(after - offset, n), 0)
    start = (anchor + np.minimum(offset, after - 1)) % size
    end = (anchor + np.minimum(offset + n, after)) % size
    paid = np.arange(1, window.ahead + 1)
    reward = take("reward", (anchor + paid) % size) * (paid <= after)

    batch = {name: take(name, start) for name in _PER_STEP}
    batch |= {"terminated": take("terminated", end), "truncated": take("truncated", end), "n_step": steps}
    batch["reward"], batch["discount"] = n_step_return(reward, batch["terminated"], steps, n, window.gamma)
    if window.length is None:
        batch = {name: values[:, 0] for name, values in batch.items()}
        return batch | inputs(start[:, 0], NOW) | inputs(end[:, 0], NEXT)

    offset = np.arange(-window.burn_in, window.ahead + 1)
    inside = np.clip(offset, -batch["step"][:, :1], after)
    sequence = inputs((anchor + inside) % size, NOW)
    for values in sequence.values():
        values[inside != offset] = 0
    return batch | sequence | {"present": inside == offset}
