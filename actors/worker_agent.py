"""The agent of a worker, whose environments do not all explore as the policy does."""

from collections.abc import Sequence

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
        self._tried = TriedActions(self.spec) if TriedActions.suits(self.spec) else None

    def _overrule(self, action: np.ndarray, rows: Columns, inputs: Columns, state: np.ndarray) -> None:
        if (deep := self._is_deep[rows["env"]]).any():
            self._follow_members(action, deep, select(rows, deep), select(inputs, deep))
        if self._has_limits and (greedy := is_greedy(rows["episode"])).any():
            action[greedy], _, _ = self.policy.act(select(inputs, greedy), state[greedy], None)

    def _follow_members(self, action: np.ndarray, deep: np.ndarray, rows: Columns, inputs: Columns) -> None:
        """One member decides a whole episode, or its steps would lead nowhere."""
        allowed = self._tried.untried(rows, inputs) if self._tried else None
        if (followed := self.policy.follow_members(inputs, _scattered(rows["episode"]), allowed)) is not None:
            action[deep] = followed
        if self._tried:
            self._tried.took(action[deep])


def _scattered(episode: np.ndarray) -> np.ndarray:
    """If episodes have one length, an environment's ids step evenly, and would always name one member."""
    return episode % 1009 + episode % 13
