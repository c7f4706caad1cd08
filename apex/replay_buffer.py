"""The shards' table, for a plain script."""

import warnings
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import NonNegativeInt, PositiveInt, validate_call

from actors.envs.stepping.stepper import first_episode
from actors.recording.recorder import Recorder, chunk_steps
from apex.given_episode import check_same_arrays, episode_rows, spec_of
from apex.metrics import levels
from apex_plumbing.sections import Fraction
from replay_service.data.layout import Layout
from replay_service.data.roster import DEFAULT_AGENT, DEFAULT_POLICY
from replay_service.data.spec import Columns, Spec, select
from replay_service.data.views import Views
from replay_service.data.window import NEXT, NOW, Rule, Window
from replay_service.settings import Alpha, NStep
from replay_service.stats.batch_stats import MEASURED, measure, measure_priorities
from replay_service.stats.ledger import Ledger
from replay_service.stats.series import Stats, add_to
from replay_service.storage.importance import importance_weights
from replay_service.storage.table import Table

_ADDED = 2**22  # `add_episode` takes its episodes' ids as if it were a collector of this number.
_COPIED = (
    "action",
    "reward",
    "discount",
    "terminated",
    "truncated",
    "n_step",
    "env",
    "episode",
    "step",
    "agent",
)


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
        agent: for PettingZoo, its agent's place among those of its policy.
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
    agent: np.ndarray

    def __len__(self) -> int:
        return len(self.key)


class ReplayBuffer:
    """Holds the newest `capacity` steps that collectors or `add_episode` give it, each observation once.

    Several policies share the capacity by their number of agents, and calls then name their `policy`.

    Args:
        prioritized: False draws uniformly, with unit weights, and keeps no priorities.
        alpha: a step is drawn in proportion to priority ** alpha; 0.6 unless given.
        beta: the exponent of the importance weights; 0.4 unless given.
        n_step: how many rewards a sample sums.
        metrics_window: the batches over which `metrics` takes its means.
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
        metrics_window: PositiveInt = 100,
    ) -> None:
        if not prioritized and (alpha, beta) != (None, None):
            warnings.warn("alpha and beta have no effect with prioritized=False", stacklevel=4)
        self._capacity = capacity
        self._window = Window(gamma, n_step)
        self._seed = seed
        self._rule: Rule = (0.6 if alpha is None else alpha) if prioritized else "uniform"
        self._beta = 0.4 if beta is None else beta
        self._tables: dict[str, Table] = {}
        self._agents: dict[str, tuple[str, ...]] = {}
        self._recorders: list[Recorder] = []
        self._added = 0
        self._has_guessed_spaces = False
        self._means = levels.RecentStats(metrics_window)
        # Batches are measured only when asked, so that drawing stays cheap.
        self._unmeasured: deque[dict[str, Columns]] = deque(maxlen=metrics_window)
        self._priorities: deque[tuple[str, np.ndarray]] = deque(maxlen=metrics_window)

    def __len__(self) -> int:
        """Steps held, with those that still wait for their n-step lookahead and cannot be drawn yet."""
        return min(sum(table.steps for table in self._tables.values()) + self._waiting(), self._capacity)

    def add_episode(
        self, obs: Any, action: Any, reward: Any, terminated: Any, *, policy: str | None = None
    ) -> int:
        """Store an episode of L steps, which can be drawn at once. Return its id.

        An empty buffer takes its shapes and dtypes from the first one.

        Args:
            obs: L + 1 observations, the last one included: a list of them, or arrays nested as they are.
            action: L actions, in the form that `sample` gives them.
            reward: L rewards.
            terminated: whether the episode truly ended. If not, its last steps bootstrap.
        """
        if self._tables:
            policy = self._named(policy)
            views = self._tables[policy].stores[policy].layout.views
        elif policy is None:
            views = Views(spec_of(obs, action))
        else:
            raise ValueError("policies need their spaces: make a Collector with this buffer first")
        episode = first_episode(_ADDED) + self._added
        rows = episode_rows(views, obs, action, reward, terminated, episode)
        if policy is None:
            policy = DEFAULT_POLICY
            self._make_tables({policy: views.spec}, {policy: (DEFAULT_AGENT,)})
            self._has_guessed_spaces = True
        table = self._tables[policy]
        size = max(chunk_steps(table.capacity), 1)
        recorder = Recorder({policy: table.stores[policy].layout}, table.add, size)
        for start in range(0, len(rows["step"]), size):
            recorder.add({policy: select(rows, slice(start, start + size))})
            recorder.cut()
        self._added += 1
        return episode

    def sample(self, batch_size: int, beta: float | None = None, *, policy: str | None = None) -> Transitions:
        """Draw `batch_size` steps, with replacement. `beta` overrides the buffer's, for annealing."""
        if batch_size < 1 or not (beta is None or 0 <= beta <= 1):
            raise ValueError(
                f"batch_size should be 1 or more and beta from 0 to 1, not {batch_size} and {beta}"
            )
        policy = self._named(policy) if self._tables else DEFAULT_POLICY
        if (table := self._tables.get(policy)) is None or not table.steps:
            raise ValueError(
                f"nothing can be drawn yet ({self._waiting()} steps wait for their lookahead): collect more"
            )
        sample = table.sample((batch_size,))
        batch = sample.stacked(policy)
        weight = None
        seen = {name: batch[name][None] for name in MEASURED}
        if sample.masses is not None:
            weight = importance_weights(sample.masses, self._beta if beta is None else beta)
            seen["weight"] = weight[None]
        self._unmeasured.append({policy: seen})
        return _transitions(table.stores[policy].layout.views.spec, batch, sample.keys, weight)

    def update_priorities(self, key: Any, priority: Any, *, policy: str | None = None) -> None:
        """Give sampled steps new priorities, such as `abs(td_error)`.

        Those of steps evicted since are dropped and counted. A uniform buffer has none to update,
        so that one loop serves both kinds.
        """
        if not self._tables or self._rule == "uniform":
            return
        keys = np.asarray(key).ravel()
        priorities = np.asarray(priority).flatten()
        if len(keys) and keys.dtype.kind not in "iu":
            raise ValueError(f"keys are the whole numbers of `batch.key`, not {keys.dtype}")
        if len(keys) != len(priorities):
            raise ValueError(f"got {len(keys)} keys and {len(priorities)} priorities")
        self._tables[policy := self._named(policy)].update(keys, priorities)
        self._priorities.append((policy, priorities))

    def episode(self, episode: int, *, policy: str | None = None) -> Transitions:
        """The steps of one episode that can be drawn, in order, each with its own single reward."""
        if not self._tables:
            raise KeyError("the buffer is empty")
        store = self._tables[policy := self._named(policy)].stores[policy]
        keys, batch = store.episode(episode, Layout(store.layout.views, Window(self._window.gamma)))
        return _transitions(store.layout.views.spec, batch, keys, None)

    def metrics(self) -> dict[str, float]:
        """Replay's counts and means, named as in metrics.jsonl without `replay_`; and `steps_waiting`."""
        stats: Stats = {}
        for table in self._tables.values():
            table.report(stats)
        if not self._tables:
            Ledger(DEFAULT_POLICY, (DEFAULT_AGENT,)).report(stats)
        while self._unmeasured:
            self._means.add(measure(self._unmeasured.popleft(), self._agents))
        grown = self._means.grown()
        for policy, priorities in self._priorities:
            add_to(grown, measure_priorities(policy, priorities))
        values = levels.flatten(stats, grown, detailed=sum(map(len, self._agents.values())) > 1)
        found = {name.removeprefix("replay_"): value for name, value in values.items()}
        return {"bytes": 0} | found | {"steps_waiting": self._waiting()}

    def _waiting(self) -> int:
        return sum(recorder.waiting for recorder in self._recorders)

    def _named(self, policy: str | None) -> str:
        if policy is None and len(self._tables) == 1:
            return next(iter(self._tables))
        if policy is None or policy not in self._tables:
            raise ValueError(f"policy should be one of {list(self._tables)}, not {policy!r}")
        return policy

    def _make_tables(self, specs: Mapping[str, Spec], agents: dict[str, tuple[str, ...]]) -> None:
        self._agents = agents
        rng = np.random.default_rng(self._seed)
        for policy, spec in specs.items():
            capacity = max(self._capacity * len(agents[policy]) // sum(map(len, agents.values())), 1)
            layout = Layout(Views(spec), self._window, agents=agents[policy])
            self._tables[policy] = Table({policy: layout}, capacity, (self._rule,), rng)

    def _connect(
        self, specs: Mapping[str, Spec], agents: dict[str, tuple[str, ...]]
    ) -> tuple[list[Recorder], int]:
        """Give a new collector the recorders for its rows, and the id of its first episode."""
        if not self._tables:
            self._make_tables(specs, agents)
        layouts = {policy: table.stores[policy].layout for policy, table in self._tables.items()}
        stored_specs = {policy: layout.views.spec for policy, layout in layouts.items()}
        if self._has_guessed_spaces and agents == self._agents:
            check_same_arrays(stored_specs[DEFAULT_POLICY], specs[DEFAULT_POLICY])
        elif (specs, agents) != (stored_specs, self._agents):
            raise ValueError("this buffer already holds steps from other spaces, or another kind of action")
        recorders = [
            Recorder({policy: layouts[policy]}, table.add, chunk_steps(table.capacity))
            for policy, table in self._tables.items()
        ]
        self._recorders += recorders
        return recorders, first_episode(len(self._recorders) // len(recorders) - 1)


def _transitions(spec: Spec, batch: Columns, keys: np.ndarray, weight: np.ndarray | None) -> Transitions:
    return Transitions(
        obs=spec.nest(batch, NOW),
        next_obs=spec.nest(batch, NEXT),
        weight=np.ones(len(keys), np.float32) if weight is None else weight,
        key=keys,
        **{name: batch[name] for name in _COPIED},
    )
