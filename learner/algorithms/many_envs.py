"""Defaults for a worker with very many environments. See docs/batched.md#many-environments.

Their steps are cheap, and come in thousands at a time. So each is trained on less, in larger batches.
"""

import math
from collections.abc import Mapping
from typing import Any

_FEW = 64  # Up to so many, the usual defaults hold.
_WARMUP_STEPS = 8  # Of each environment.
_STEPS_BETWEEN_EVALUATIONS = 25  # Likewise.
_LEAST_ROLLOUT = 8
_MINIBATCHES = 16


def crowd(given: Mapping[str, Any]) -> int:
    """`actors.envs` if they are very many, or zero. Simulators in threads wait, so their steps are dear."""
    envs: int = given.get("actors.envs", 0)
    return envs if envs > _FEW and given.get("actors.threads", 1) == 1 else 0


def replay_sizes(given: Mapping[str, Any], batch: int, ratio: float, warmup: int) -> dict[str, Any]:
    """The other arguments are the usual defaults."""
    if not (envs := crowd(given)):
        return {}
    factor = math.sqrt(envs / _FEW)
    return {
        "learner.batch_size": 32 * round(batch * factor / 32),
        "replay.samples_per_insert": round(ratio / factor, 1),
        "replay.warmup": min(max(warmup, _WARMUP_STEPS * envs), _number(given, "replay.capacity")),
        "eval.every_steps": max(5000, _STEPS_BETWEEN_EVALUATIONS * envs),
    }


def on_policy_sizes(given: Mapping[str, Any], batch: int, rollout: int, minibatch: int) -> dict[str, Any]:
    """A batch is one rollout of a worker, whether or not its environments are in threads."""
    if (envs := given.get("actors.envs", 0)) <= _FEW:
        return {}
    rollout = min(max(2 * batch // envs, _LEAST_ROLLOUT), rollout)
    rollout = min(max(given.get("learner.batch_size", envs * rollout) // envs, 1), rollout)
    batch = max(envs * given.get("algo.rollout", rollout), batch)
    return {
        "algo.rollout": rollout,
        "learner.batch_size": batch,
        "algo.minibatch_size": max(
            minibatch, 32 * (given.get("learner.batch_size", batch) // _MINIBATCHES // 32)
        ),
        "eval.every_steps": max(10_000, _STEPS_BETWEEN_EVALUATIONS * envs),
    }


def _number(given: Mapping[str, Any], key: str) -> float:
    return value if isinstance(value := given.get(key), int) else math.inf
