"""JAX environments as a source of rows: a step at a time, or many steps that a compiled scan has taken."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from gymnasium import Space

from actors.envs.reading.costs import step_columns
from actors.envs.reading.goals import Goals, NoGoals
from actors.envs.reading.info_values import INFO
from actors.envs.reading.methods import NoSuchMethod
from actors.envs.reading.spaces import describe, without
from actors.envs.stepping.jax_batch import FINAL, Carry, JaxBatch
from actors.envs.stepping.seats import Matchmaker
from actors.envs.stepping.stepper import Arrival, Reading
from actors.envs.stepping.vector_stepper import checked
from replay_service.data.costs import COST
from replay_service.data.roster import DEFAULT_POLICY, Roster
from replay_service.data.rows import COUNTED_AS_ALL
from replay_service.data.spec import Columns


class JaxStepper:
    """Every environment has one row to act on at every step, and resets in the step that ends an episode.

    Attributes:
        carry: the environments' whole state.
    """

    matchmaker: Matchmaker | None = None
    is_closed = False
    metadata: Mapping[str, Any] = {}
    carry: Carry

    def __init__(
        self, env: Any, params: Any, spaces: tuple[Space[Any], Space[Any]], count: int, reading: Reading
    ) -> None:
        self.count = count
        self.next_episode = 0
        spaces = (without(spaces[0], reading.leave_out), spaces[1])
        self.spaces: tuple[Space[Any], Space[Any]] | None = spaces
        self._spec = describe(*spaces, reading.leaves)
        self.roster = Roster(specs={DEFAULT_POLICY: self._spec})
        self._name = reading.id
        self._cost_keys = tuple(reading.cost_keys)
        self._only_costs = set(reading.cost_keys) - set(reading.info_keys)
        self.batch = JaxBatch(env, params, self._spec, (*reading.info_keys, *reading.cost_keys))
        self._rng = np.random.default_rng()
        self._lanes = np.arange(count, dtype=np.int32)
        self._episodes = np.zeros(count, np.int64)
        self._sums = np.zeros((count, 1 + len(self._cost_keys)))  # Each episode's return and costs so far.

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def scannable(self) -> "JaxStepper":
        return self

    def reset(self, seed: int | None) -> Arrival:
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        first = int(self._rng.integers(2**32)) if seed is None else seed % 2**32
        self.carry = self.batch.reset(first + self._lanes.astype(np.int64))
        self._episodes = self.next_episode + self._lanes.astype(np.int64)
        self.next_episode += self.count
        self._sums[:] = 0
        rows = self._rows(
            self.carry.obs, self._lanes, np.zeros_like(self._sums), 0 * self._lanes, self._episodes
        )
        return Arrival({}, {DEFAULT_POLICY: rows}, np.zeros(self.count, np.int32), None)

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        carry, found = self.batch.step(self.carry, actions[DEFAULT_POLICY])
        results = {name: np.asarray(values)[None] for name, values in found.items()}
        if max_steps is not None:
            results["truncated"] = (
                results["truncated"] | (results["length"] >= max_steps) & ~results["terminated"]
            )
        acting, final, ended = self.take(carry, results)
        return self.arrival(acting, final, ended)

    def arrival(self, acting: Columns, final: Columns, ended: Columns) -> Arrival:
        """From what `take` gives for one step."""
        has_ends = bool(len(final["step"]))
        finals = {DEFAULT_POLICY: final} if has_ends else {}
        return Arrival(
            finals, {DEFAULT_POLICY: acting}, np.ones(self.count, np.int32), ended if has_ends else None
        )

    def take(self, carry: Carry, results: Columns) -> tuple[Columns, Columns, Columns]:
        """Go on from `carry`, after steps whose `results` are [steps, count, ...].

        Returns:
            The rows to act on, one step's after the other's; the final rows, in the order of time; and
            their episodes, as in `Arrival.ended`.
        """
        self.carry = carry
        is_over = results["terminated"] | results["truncated"]
        steps, envs = ends = np.nonzero(is_over)
        missing = np.full(is_over.shape, np.nan)
        costs = [results.get(INFO + key, missing) for key in self._cost_keys]
        paid = np.stack([results["reward"], *costs], axis=2, dtype=np.float64)

        episodes = np.zeros((len(is_over) + 1, self.count), np.int64)
        episodes[0] = self._episodes
        episodes[1:][ends] = self.next_episode + np.arange(len(envs))
        np.maximum.accumulate(episodes, out=episodes)  # Ids rise, so each stands until the next.
        self._episodes = episodes[-1]
        self.next_episode += len(envs)

        observed = self._spec.observed
        last = {name: results[FINAL + name][ends] for name in observed}
        final = self._rows(last, envs, paid[ends], results["length"][ends], episodes[steps, envs])
        final |= {name: results[name][ends] for name in ("terminated", "truncated")}
        acting = self._rows(
            {name: results[name].reshape(-1, *results[name].shape[2:]) for name in observed},
            np.tile(self._lanes, len(is_over)),
            np.where(is_over[..., None], 0, paid).reshape(is_over.size, -1),
            np.where(is_over, 0, results["length"]).ravel(),
            episodes[1:].ravel(),
        )
        sums = self._episode_sums(paid, is_over)
        ended = {"returns": sums[:, 0], "agent_returns": sums[:, :1], "lengths": final["step"]}
        ended |= {"envs": final["env"], "episodes": final["episode"]}
        ended |= {COST + key: sums[:, place] for place, key in enumerate(self._cost_keys, 1)}
        reported = [
            name for name in results if name.startswith(INFO) and name[len(INFO) :] not in self._only_costs
        ]
        ended |= {name: results[name][ends].astype(float) for name in reported}
        return acting, final, ended

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        raise NoSuchMethod(f"{self._name} is a JAX environment, which no call of {method!r} can change")

    def goals(self) -> Goals:
        raise NoGoals("it is a JAX environment")

    def render(self) -> Any:
        return None

    def close(self) -> None:
        """Pure functions hold nothing."""

    def _episode_sums(self, paid: np.ndarray, is_over: np.ndarray) -> np.ndarray:
        """For each end, in the order of time, its episode's return and costs."""
        sums = []
        for of_step, ends in zip(paid, is_over, strict=True):
            self._sums += of_step
            sums.append(self._sums[ends])
            self._sums[ends] = 0
        return np.concatenate(sums)

    def _rows(
        self,
        obs: Mapping[str, Any],
        envs: np.ndarray,
        paid: np.ndarray,
        step: np.ndarray,
        episode: np.ndarray,
    ) -> Columns:
        count = len(envs)
        rows = {name: np.asarray(obs[name], leaf.dtype) for name, leaf in self._spec.observed.items()}
        envs = envs.astype(np.int32)
        rows |= {
            "reward": paid[:, 0],
            "step": step,
            "tick": step,
            "episode": episode,
            "env": envs,
            "lane": envs,
        }
        rows |= {"terminated": np.zeros(count, bool), "truncated": np.zeros(count, bool)}
        rows |= {"agent": np.zeros(count, np.int16), "counted_as": np.full(count, COUNTED_AS_ALL, np.uint8)}
        return checked(rows | step_columns(self._cost_keys, paid[:, 1:]))
