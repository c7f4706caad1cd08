"""The shards' table, for a plain script."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, validate_call

from actors.recorder import Recorder
from actors.worker import first_episode
from replay_service.importance import importance_weights
from replay_service.messages import Stats
from replay_service.settings import Alpha, Fraction, NStep
from replay_service.spec import Columns, Spec
from replay_service.table import Table, counters
from replay_service.views import Views
from replay_service.window import NEXT, NOW, Layout, Window

_COPIED = ("action", "reward", "discount", "terminated", "truncated", "n_step", "env", "episode", "step")


@dataclass(slots=True)
class Transitions:
    """B steps as numpy arrays. The target for each is `reward + discount * value(next_obs)`.

    Attributes:
        obs: nested as the environment's observations are.
        action: the policy's action.
        reward: the discounted sum of `n_step` rewards.
        next_obs: the observation `n_step` steps later; at an episode's end, its true last one.
        discount: gamma ** n_step, or zero if `terminated`.
        terminated: whether the episode truly ended at `next_obs`.
        truncated: whether it hit a time limit there.
        n_step: the steps spanned, fewer than asked for near an episode's end.
        weight: the importance weight, at most 1.
        key: what `update_priorities` takes.
        env: the index of the environment that the step came from.
        episode: its episode's id.
        step: its place in that episode, from 0.
    """

    obs: Any
    action: np.ndarray
    reward: np.ndarray
    next_obs: Any
    discount: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    n_step: np.ndarray
    weight: np.ndarray
    key: np.ndarray
    env: np.ndarray
    episode: np.ndarray
    step: np.ndarray

    def __len__(self) -> int:
        return len(self.key)


class ReplayBuffer:
    """Holds the newest `capacity` steps that collectors give it, each observation once.

    Args:
        prioritized: False draws uniformly, with unit weights, and keeps no priorities.
        alpha: a step is drawn in proportion to priority ** alpha; 0.6 unless given.
        beta: the exponent of the importance weights; 0.4 unless given.
        n_step: how many rewards a sample sums.
    """

    @validate_call
    def __init__(
        self,
        capacity: PositiveInt = 100_000,
        prioritized: bool = True,
        alpha: Alpha | None = None,
        beta: Fraction | None = None,
        n_step: NStep = 1,
        gamma: Fraction = 0.99,
        seed: NonNegativeInt | None = None,
    ) -> None:
        if not prioritized and (alpha, beta) != (None, None):
            warnings.warn("alpha and beta have no effect with prioritized=False", stacklevel=4)
        self._capacity, self._window, self._seed = capacity, Window(gamma, n_step), seed
        self._exponent = (0.6 if alpha is None else alpha) if prioritized else None
        self._beta = 0.4 if beta is None else beta
        self._table: Table | None = None
        self._recorders: list[Recorder] = []

    def __len__(self) -> int:
        """Steps held, with those that still wait for their n-step lookahead and cannot be drawn yet."""
        stored = self._table.steps if self._table else 0
        return min(stored + sum(recorder.waiting for recorder in self._recorders), self._capacity)

    def sample(self, batch_size: int, beta: float | None = None) -> Transitions:
        """Draw `batch_size` steps, with replacement. `beta` overrides the buffer's, for annealing."""
        if batch_size < 1 or not (beta is None or 0 <= beta <= 1):
            raise ValueError(
                f"batch_size should be 1 or more and beta from 0 to 1, not {batch_size} and {beta}"
            )
        if self._table is None or not self._table.steps:
            raise ValueError(
                f"nothing can be drawn yet ({len(self)} steps wait for their lookahead): collect more first"
            )
        sample = self._table.sample((batch_size,))
        weight = None
        if sample.masses is not None:
            weight = importance_weights(sample.masses, self._beta if beta is None else beta)
        return _transitions(self._table.layout.views.spec, sample.batch, sample.keys, weight)

    def update_priorities(self, key: Any, priority: Any) -> None:
        """Give sampled steps new priorities, such as `abs(td_error)`.

        Those of steps evicted since are dropped and counted. A uniform buffer has none to update,
        so that one loop serves both kinds.
        """
        if self._table is None or self._exponent is None:
            return
        keys, priorities = np.asarray(key).ravel(), np.asarray(priority).ravel()
        if len(keys) and keys.dtype.kind not in "iu":
            raise ValueError(f"keys are the whole numbers of `batch.key`, not {keys.dtype}")
        if len(keys) != len(priorities):
            raise ValueError(f"got {len(keys)} keys and {len(priorities)} priorities")
        self._table.update(keys, priorities)

    def episode(self, episode: int) -> Transitions:
        """The steps of one episode that can be drawn, in order, each with its own single reward."""
        if self._table is None:
            raise KeyError("the buffer is empty")
        keys, batch = self._table.episode(episode)
        return _transitions(self._table.layout.views.spec, batch, keys, None)

    def metrics(self) -> dict[str, float]:
        """The `apex_replay_*` metrics, without that prefix or `_total`, and `steps_waiting`."""
        stats = (
            self._table.stats()
            if self._table
            else Stats(counters(self._exponent is not None), {"steps_stored": 0, "bytes": 0})
        )
        return (
            stats.counters
            | stats.gauges
            | {"steps_waiting": sum(recorder.waiting for recorder in self._recorders)}
        )

    def _recorder(self, spec: Spec) -> tuple[Recorder, int]:
        """For a collector: where its rows go, and its first episode's id."""
        if self._table is None:
            layout = Layout(Views(spec), self._window)
            self._table = Table(layout, self._capacity, (self._exponent,), np.random.default_rng(self._seed))
        elif spec != self._table.layout.views.spec:
            raise ValueError("this buffer already holds steps from other spaces, or another kind of action")
        self._recorders.append(Recorder(self._table.layout, self._table.add, self._capacity))
        return self._recorders[-1], first_episode(len(self._recorders) - 1)


def _transitions(spec: Spec, batch: Columns, keys: np.ndarray, weight: np.ndarray | None) -> Transitions:
    return Transitions(
        obs=spec.nest(batch, NOW),
        next_obs=spec.nest(batch, NEXT),
        weight=np.ones(len(keys), np.float32) if weight is None else weight,
        key=keys,
        **{name: batch[name] for name in _COPIED},
    )
