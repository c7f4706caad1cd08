"""The evaluating core: plays greedy episodes, and records none of their steps."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from actors.agent import TrainedPolicy
from actors.collect_stats import CollectStats
from actors.envs.making.factory import EnvFactory
from actors.rollout import Rollout
from actors.settings import EvalSettings
from replay_service.data.roster import Roster
from replay_service.messages import Weights

GREEDY = (False, 0.0)
MOST_ENVS = 16


class EvaluatorSpec(NamedTuple):
    """What an evaluator is made from."""

    envs: EnvFactory
    roster: Roster
    policies: Callable[[], Mapping[str, TrainedPolicy]]
    settings: EvalSettings


class Evaluator:
    def __init__(self, spec: EvaluatorSpec) -> None:
        self._policies = spec.policies()
        self._settings = spec.settings
        self._stepper = spec.envs.stepper(min(spec.settings.episodes, MOST_ENVS), spec.roster)
        self._rollout = Rollout(self._stepper, self._policies)

    @property
    def turns(self) -> int:
        return self._rollout.turns

    def evaluate(
        self, seed: int, weights: Mapping[str, Weights] | None = None, seconds: float = math.inf
    ) -> CollectStats | None:
        """Play the episodes. If `seconds` run out first, return None, and `go_on(seconds)` plays further."""
        for policy, newest in (weights or {}).items():
            self._policies[policy].load(newest)
        self._rollout.reset(seed)
        greedy = dict.fromkeys(self._policies, GREEDY)
        self.go_on = self._rollout.start_episodes(self._settings.episodes, greedy, self._settings.max_steps)
        return self.go_on(seconds)

    def close(self) -> None:
        self._stepper.close()


def as_result(stats: CollectStats) -> dict[str, Any]:
    """An evaluation as plain data, for `apex.evaluate`, `apex eval --json` and callbacks."""
    result = {
        "episodes": stats.n_episodes,
        "return_mean": stats.return_mean,
        "return_std": stats.return_std,
        "length_mean": stats.length_mean,
        "returns": stats.returns.tolist(),
        "info": stats.info_means,
    }
    return result | {"agents": stats.agent_return_means} if len(stats.agent_returns) > 1 else result
