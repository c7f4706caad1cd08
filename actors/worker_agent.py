"""The agent of a worker, whose environments do not all explore as the policy does."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from actors.agent import Agent, TrainedPolicy
from actors.tried_actions import TriedActions
from replay_service.data.costs import is_greedy
from replay_service.data.spec import Columns, select


class WorkerAgent(Agent):
    """It needs the labels of the rows, which an `Agent` in a user's program does not get.

    Args:
        is_deep: for each environment, whether it follows a member of deep exploration. The worker changes it.
        has_limits: some episodes are played greedily, to measure the costs.
    """

    policy: TrainedPolicy

    def __init__(
        self, policy: TrainedPolicy, seed: Sequence[int] | None, is_deep: np.ndarray, has_limits: bool
    ) -> None:
        super().__init__(policy, seed)
        self._is_deep = is_deep
        self._has_limits = has_limits
        self._tried = TriedActions(self.spec, self._rng) if self.spec.has_one_choice else None

    @property
    def explores_deeply(self) -> bool:
        return bool(self._is_deep.any())

    # A compiled program decides in the agent's place, for all its lanes at once, through these four.

    def noise(self, rows: Columns) -> Any:
        """What the policy draws its random numbers from."""
        self._set_noise_lanes(rows)
        return self._noise

    def random_actions(self, steps: int, epsilons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[steps, lanes]: whether a random action takes the place of the policy's, and that action."""
        shape = (steps, len(epsilons))
        leaf = self.spec.policy_action
        if not epsilons.any():
            return np.zeros(shape, bool), np.zeros((*shape, *leaf.shape), leaf.dtype)
        actions = self.policy.random_action({"rows": np.empty((math.prod(shape), 0))}, self._rng)
        return self._rng.random(shape) < epsilons, actions.reshape(*shape, *leaf.shape)

    def state_before(self, rows: Columns) -> np.ndarray:
        if len(self._step) != len(rows["step"]):
            self._allocate(len(rows["step"]))
        self.reset(rows["step"] == 0)
        return self._state

    def go_on_from(self, state: np.ndarray) -> None:
        self._state = state

    def _overrule(self, action: np.ndarray, rows: Columns, inputs: Columns, state: np.ndarray) -> None:
        if (deep := self._is_deep[rows["env"]]).any():
            self._follow_members(action, deep, select(rows, deep), select(inputs, deep))
        if self._has_limits and (greedy := is_greedy(rows["episode"])).any():
            action[greedy], _, _ = self.policy.act(select(inputs, greedy), state[greedy], None)

    def _follow_members(self, action: np.ndarray, deep: np.ndarray, rows: Columns, inputs: Columns) -> None:
        """One member decides a whole episode, or its steps would lead nowhere."""
        chances = partial(self.policy.chances_of_change, inputs)
        allowed = self._tried.due(rows, inputs, chances) if self._tried else None
        if (followed := self.policy.follow_members(inputs, _scattered(rows["episode"]), allowed)) is not None:
            action[deep] = followed
        if self._tried:
            self._tried.took(action[deep])


def _scattered(episode: np.ndarray) -> np.ndarray:
    """If episodes have one length, an environment's ids step evenly, and would always name one member."""
    return episode % 1009 + episode % 13
