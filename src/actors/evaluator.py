"""A greedy worker with no shard."""

from collections.abc import Callable

from actors.collect_stats import CollectStats
from actors.collector import Collector
from actors.envs import EnvFactory
from actors.policy import TrainedPolicy
from actors.settings import EvalSettings
from replay_service.messages import Weights

GREEDY = (False, 0.0)
_MOST_ENVS = 16


class Evaluator:
    def __init__(self, envs: EnvFactory, policy: Callable[[], TrainedPolicy], settings: EvalSettings) -> None:
        self._policy, self._settings = policy(), settings
        self._envs = envs.vector(min(settings.episodes, _MOST_ENVS))
        self._collector = Collector(self._envs, self._policy)

    def evaluate(self, seed: int, weights: Weights | None = None) -> CollectStats:
        if weights is not None:
            self._policy.load(weights)
        self._collector.reset(seed)
        return self._collector.episodes(self._settings.episodes, GREEDY, self._settings.max_steps)

    def close(self) -> None:
        self._envs.close()
