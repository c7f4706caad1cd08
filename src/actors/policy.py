"""What acting needs from a policy, over numpy arrays. `learner` supplies one."""

from typing import Any, Protocol

import numpy as np

from replay_service.messages import Weights
from replay_service.spec import Columns
from replay_service.views import Views


class Policy(Protocol):
    views: Views
    state_size: int  # Floats of recurrent state per environment, zero at an episode's start.
    epsilon: float  # The chance of a random action under `explore=True`.

    def act(
        self, inputs: Columns, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray, Columns]:
        """The action, the next state, and notes on each decision. Greedy without an `rng`."""

    def random_action(self, inputs: Columns, rng: np.random.Generator) -> np.ndarray:
        """A legal action for each environment, chosen uniformly."""

    def to_env(self, action: np.ndarray) -> Any:
        """The action as the environment takes it."""


class TrainedPolicy(Policy, Protocol):
    """A policy that a learner keeps up to date."""

    stored_notes: tuple[str, ...]  # The notes that travel to the learner.

    def load(self, weights: Weights) -> None: ...

    def first_priorities(self, batch: Columns) -> np.ndarray | None:
        """Priorities of windows not yet stored. None gives them the highest so far."""
