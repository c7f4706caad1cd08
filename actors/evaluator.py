"""The evaluating core: plays greedy episodes, and records none of their steps."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from actors.agent import TrainedPolicy
from actors.baselines import baseline_rollout
from actors.collect_stats import CollectStats
from actors.envs.making.factory import EnvFactory
from actors.rollout import Rollout
from actors.settings import EvalSettings
from replay_service.data.roster import Roster
from replay_service.data.spec import Spec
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
        self._roster = spec.roster.with_specs(Spec.for_acting)
        self._seeds_each_episode = spec.settings.seed is not None
        count = min(spec.settings.episodes, MOST_ENVS)
        self._stepper = spec.envs.stepper(count, self._roster, apart=self._seeds_each_episode)
        self._rollout = Rollout(self._stepper, self._policies)
        self._playing = self._rollout

    @property
    def turns(self) -> int:
        return self._playing.turns

    def evaluate(
        self, seed: int, weights: Mapping[str, Weights] | None = None, seconds: float = math.inf
    ) -> CollectStats | None:
        """Play the episodes. If `seconds` run out first, return None, and `go_on(seconds)` plays further."""
        for policy, newest in (weights or {}).items():
            self._policies[policy].load(newest)
        self.go_on = self._start(self._rollout, seed)
        return self.go_on(seconds)

    def evaluate_baseline(self, name: str, seed: int, seconds: float = math.inf) -> CollectStats | None:
        """As `evaluate`, with one of `eval.baselines` in place of the policies."""
        play = self._start(baseline_rollout(name, self._stepper, self._roster), seed)

        def go_on(seconds: float) -> CollectStats | None:
            try:
                return play(seconds)
            except Exception as error:
                error.add_note(f"That was while {name}, of eval.baselines, played.")
                raise

        self.go_on = go_on
        return go_on(seconds)

    def close(self) -> None:
        self._stepper.close()

    def _start(self, rollout: Rollout, seed: int) -> Callable[[float], CollectStats | None]:
        self._playing = rollout
        settings = self._settings
        greedy = dict.fromkeys(self._policies, GREEDY)
        if self._seeds_each_episode:
            return rollout.start_episodes(settings.episodes, greedy, settings.max_steps, seed)
        rollout.reset(seed)
        return rollout.start_episodes(settings.episodes, greedy, settings.max_steps)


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
    result |= {"costs": stats.cost_means} if stats.costs else {}
    return result | {"agents": stats.agent_return_means} if len(stats.agent_returns) > 1 else result
