"""A greedy worker with no shard."""

from collections.abc import Callable, Mapping

from actors.agent import TrainedPolicy
from actors.collect_stats import CollectStats
from actors.envs.stepper import Stepper
from actors.rollout import Rollout
from actors.settings import EvalSettings
from replay_service.messages import Weights

GREEDY = (False, 0.0)
MOST_ENVS = 16


class Evaluator:
    def __init__(
        self,
        stepper: Callable[[int], Stepper],
        policies: Callable[[], Mapping[str, TrainedPolicy]],
        settings: EvalSettings,
    ) -> None:
        self._policies = policies()
        self._settings = settings
        self._stepper = stepper(min(settings.episodes, MOST_ENVS))
        self._rollout = Rollout(self._stepper, self._policies)

    @property
    def turns(self) -> int:
        return self._rollout.turns

    def evaluate(self, seed: int, weights: Mapping[str, Weights] | None = None) -> CollectStats:
        for policy, newest in (weights or {}).items():
            self._policies[policy].load(newest)
        self._rollout.reset(seed)
        greedy = dict.fromkeys(self._policies, GREEDY)
        return self._rollout.episodes(self._settings.episodes, greedy, self._settings.max_steps)

    def close(self) -> None:
        self._stepper.close()
