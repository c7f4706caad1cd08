"""The agent of a worker, whose environments do not all explore as the policy does."""

from collections.abc import Sequence

import numpy as np

from actors.agent import Agent, TrainedPolicy
from replay_service.data.costs import is_greedy
from replay_service.data.spec import Columns, select


class WorkerAgent(Agent):
    """Args:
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

    def _overrule(self, action: np.ndarray, rows: Columns, inputs: Columns, state: np.ndarray) -> None:
        if (deep := self._is_deep[rows["env"]]).any():
            # One member decides a whole episode, or its steps would lead nowhere.
            followed = self.policy.follow_members(select(inputs, deep), _scattered(rows["episode"][deep]))
            if followed is not None:
                action[deep] = followed
        if self._has_limits and (greedy := is_greedy(rows["episode"])).any():
            action[greedy], _, _ = self.policy.act(select(inputs, greedy), state[greedy], None)


def _scattered(episode: np.ndarray) -> np.ndarray:
    """If episodes have one length, an environment's ids step evenly, and would always name one member."""
    return episode % 1009 + episode % 13
