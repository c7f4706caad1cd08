"""The driver's copy of the learner's whole state.

Checkpoints, evaluations and new learners all start from such a snapshot, and from nothing else. So an
actor never meets the critics, targets or optimisers of another moment.
"""

import copy
import math
from dataclasses import replace
from typing import NamedTuple

from apex.metrics.counters import Counters
from apex.runtime.calls import CallSequence
from apex.runtime.fleet import Fleet
from apex_plumbing import clock
from learner.trainer import TrainingState
from replay_service.messages import Weights

_LEAST_SECONDS = 1.0  # Between two snapshots that nothing but the clock asks for.
_MOST_SECONDS = 10.0
_BYTES_PER_SECOND = 4e6  # A larger state is copied less often, so that copying takes little of the time.


class Snapshot(NamedTuple):
    """Each policy's state at one moment, and the run's counts at that moment."""

    states: dict[str, TrainingState]
    env_steps: int
    updates: int

    @property
    def weights(self) -> dict[str, Weights]:
        return {policy: state.weights for policy, state in self.states.items()}

    @property
    def nbytes(self) -> int:
        parts = (part for weights, state in self.states.values() for part in (weights.arrays, state))
        return sum(array.nbytes for part in parts for array in part.values())


class Snapshots:
    """Keeps the newest snapshot, which is never more than some seconds old.

    Attributes:
        newest: None until the first learner has answered, or a checkpoint has been restored.
    """

    def __init__(self, fleet: Fleet, counters: Counters) -> None:
        self._fleet = fleet
        self._counters = counters
        self.newest: Snapshot | None = None
        self._due = -math.inf

    def restore(self, snapshot: Snapshot) -> None:
        self.newest = snapshot

    def take_if_due(self) -> None:
        is_old = self.newest is not None and self.newest.updates < self._counters.updates
        if is_old and clock.now() >= self._due:
            self._fleet.calls.run(self._refresh())

    def take(self) -> CallSequence[Snapshot | None]:
        """Ask the learner for a new one. Gives None if there is no learner, or it is lost meanwhile."""
        if not (learners := self._fleet.ready("learner")):
            return None
        states = yield learners[0], "training_state"
        if states is None:
            return None
        # A large reply is a view of Ray's store. If that is lost, Ray ends whoever lets go of such a view.
        states = copy.deepcopy(states)
        # Replies come in order, so the counts are those of the very updates that this state has had.
        self.newest = Snapshot(states, self._counters.env_steps, self._counters.updates)
        return self.newest

    def for_new_learner(self, versions: dict[str, int]) -> dict[str, TrainingState] | None:
        """Its `versions` go on from the lost learner's, so that no step seems to come from the future."""
        if self.newest is None:
            return None
        return {
            policy: TrainingState(replace(weights, version=versions.get(policy, weights.version)), state)
            for policy, (weights, state) in self.newest.states.items()
        }

    def _refresh(self) -> CallSequence[None]:
        self._due = math.inf
        snapshot = yield from self.take()
        seconds = snapshot.nbytes / _BYTES_PER_SECOND if snapshot else 0
        self._due = clock.now() + min(max(seconds, _LEAST_SECONDS), _MOST_SECONDS)
