"""What the driver holds of the learner, so that losing it, or all of Ray, costs little."""

import math
from concurrent.futures import Future
from typing import Any

from apex.runtime.interface import Runtime
from apex_plumbing import clock
from learner.trainer import TrainingState
from replay_service.messages import Weights

_COPY_SECONDS = 0.25  # Between two copies of the weights, at least.
_BYTES_PER_SECOND = 20e6  # Large weights are copied less often.


class HeldState:
    """The learner's whole state as of the last checkpoint, and a copy of its newest weights.

    Attributes:
        saved: that state; None before the first checkpoint.
    """

    def __init__(self, runtime: Runtime, saved: dict[str, TrainingState] | None) -> None:
        self._runtime = runtime
        self.saved = saved
        self._weights: dict[str, Weights] = {}
        self._uncopied: Any = None  # A reference to newer ones.
        self._copy: Future[dict[str, Weights]] | None = None
        self._due = -math.inf

    @property
    def is_copying(self) -> bool:
        return self._copy is not None and not self._copy.done()

    def offer(self, weights: Any) -> None:
        self._uncopied = weights
        if clock.now() >= self._due:
            self.copy_now()

    def copy_now(self) -> None:
        self._take_copy()
        if self._uncopied is not None:
            self._copy = self._runtime.fetch(self._uncopied)
            self._uncopied = None
            size = sum(array.nbytes for held in self._weights.values() for array in held.arrays.values())
            self._due = clock.now() + max(_COPY_SECONDS, size / _BYTES_PER_SECOND)

    def newest(self) -> dict[str, TrainingState] | None:
        """The newest weights, with the rest of the state as it was last saved."""
        self._take_copy()
        if self.saved is None:
            return None
        return {
            policy: TrainingState(max(weights, self._weights.get(policy, weights), key=_version), state)
            for policy, (weights, state) in self.saved.items()
        }

    def _take_copy(self) -> None:
        if self._copy is not None and self._copy.done() and self._copy.exception() is None:
            self._weights = self._copy.result()


def _version(weights: Weights) -> int:
    return weights.version
