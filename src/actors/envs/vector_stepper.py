"""A Gymnasium vector environment, in any autoreset mode, as a source of checked rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.envs.env_list import EnvList
from actors.envs.info_values import Values, as_columns, info_of, read_values
from actors.envs.methods import method_of
from actors.envs.spaces import describe
from actors.envs.stepper import Arrival
from replay_service.data.roster import DEFAULT_POLICY, Roster
from replay_service.data.rows import COUNTED_AS_ALL
from replay_service.data.spec import Columns, not_finite, select


class VectorStepper:
    """Every environment has one row to act on at every step.

    Under NEXT_STEP an episode's final row is one of those, and the action on it is ignored.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any], info_keys: Sequence[str] = (), name: str = "") -> None:
        self._envs = envs
        self._info_keys = info_keys
        self._name = name or str(envs)
        self.count = envs.num_envs
        self.next_episode = 0
        self.metadata: Mapping[str, Any] = envs.metadata
        self._spec = describe(envs.single_observation_space, envs.single_action_space)
        self.roster = Roster(specs={DEFAULT_POLICY: self._spec})
        # Before Gymnasium 1.3 instances share their metadata, so an attribute is the better source.
        declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
        lanes = np.arange(self.count, dtype=np.int32)
        self._constant: Columns = {
            "env": lanes,
            "lane": lanes,
            "agent": np.zeros(self.count, np.int16),
            "counted_as": np.full(self.count, COUNTED_AS_ALL, np.uint8),
        }
        self._next_step = np.zeros(self.count, np.int32)
        self._returns = np.zeros(self.count)
        self._episodes = np.zeros(self.count, np.int64)
        self._resetting: np.ndarray | None = None  # Under NEXT_STEP, those whose next step is a reset.

    def reset(self, seed: int | None) -> Arrival:
        no = np.zeros(self.count, bool)
        self._next_step = np.zeros(self.count, np.int32)
        self._resetting = None
        rows = self._rows(self._envs.reset(seed=seed)[0], np.zeros(self.count), no, no)
        for name, leaf in self._spec.leaves.items():
            if rows[name].shape[1:] != leaf.shape:
                raise ValueError(f"{name} has shape {rows[name].shape[1:]}, and its space {leaf.shape}")
        self._start(rows, ~no)
        return Arrival({}, {DEFAULT_POLICY: rows}, np.zeros(self.count, np.int32), None)

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        """An environment that is truncated at `max_steps` is of no more use until `reset`."""
        observation, reward, terminated, truncated, info = self._envs.step(actions[DEFAULT_POLICY])
        rows = self._rows(observation, reward, terminated, truncated)
        acted = np.minimum(rows["step"], 1)
        over = rows["terminated"] | rows["truncated"]
        self._returns += rows["reward"]
        if self._resetting is not None:
            self._start(rows, self._resetting)
        self._resetting = None
        ended = over
        if max_steps is not None:
            rows["truncated"] |= (rows["step"] >= max_steps) & ~rows["terminated"]
            ended = over | rows["truncated"]
        if not np.count_nonzero(ended):
            return Arrival({}, {DEFAULT_POLICY: rows}, acted, None)
        episodes = {
            "returns": self._returns[ended],
            "agent_returns": self._returns[ended, None],
            "lengths": rows["step"][ended],
            "envs": rows["env"][ended],
            "episodes": self._episodes[ended],
        }
        episodes |= as_columns(
            [self._values(info, index, over[index]) for index in episodes["envs"].tolist()]
        )
        final = {}
        if self._mode is AutoresetMode.NEXT_STEP:
            self._next_step[over] = 0
            self._resetting = over
        elif over.any():
            final[DEFAULT_POLICY] = self._restart(rows, over, info)
        return Arrival(final, {DEFAULT_POLICY: rows}, acted, episodes)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        for env in self._envs.envs if isinstance(self._envs, EnvList) else [self._envs]:
            method_of(env, method, self._name)(*args, **kwargs)

    def render(self) -> Any:
        return (self._envs.render() or [None])[0]

    def close(self) -> None:
        self._envs.close()

    def _values(self, info: dict[str, Any], index: int, is_over: bool) -> Values:
        if isinstance(self._envs, EnvList):
            return self._envs.values(index, is_over)
        has_restarted = is_over and self._mode is AutoresetMode.SAME_STEP
        return read_values(info_of(info.get("final_info") if has_restarted else info, index), self._info_keys)

    def _restart(self, rows: Columns, over: np.ndarray, info: dict[str, Any]) -> Columns:
        """Return the final rows, and put the next episodes' first ones in their place."""
        final = select(rows, over)
        if self._mode is AutoresetMode.SAME_STEP:
            last = [self._spec.flatten(obs, single=True) for obs in info["final_obs"][over]]
            final |= {name: np.concatenate([obs[name] for obs in last]) for name in self._spec.leaves}
        else:
            rows |= self._spec.flatten(self._envs.reset(options={"reset_mask": over})[0])
        for name in ("terminated", "truncated", "step"):
            rows[name][over] = 0
        self._next_step[over] = 1
        self._start(_checked(rows), over)
        return _checked(final)

    def _start(self, rows: Columns, first: np.ndarray) -> None:
        count = int(np.count_nonzero(first))
        rows["episode"] = self._episodes = self._episodes.copy()  # Logged rows hold the old array.
        self._episodes[first] = np.arange(count) + self.next_episode
        self.next_episode += count
        self._returns[first] = rows["reward"][first] = 0

    def _rows(self, observation: Any, reward: Any, terminated: Any, truncated: Any) -> Columns:
        terminated = np.array(terminated, bool)
        step = self._next_step
        self._next_step = step + 1
        values = self._spec.flatten(observation) | {
            "reward": np.array(reward, np.float64).reshape(self.count)
        }
        labels: Columns = {
            "terminated": terminated,
            "truncated": np.greater(truncated, terminated),  # Of both flags, terminated wins.
            "step": step,
            "tick": step,
            "episode": self._episodes,
        }
        rows = values | labels | self._constant
        return _checked(rows) if not_finite(values) else rows


def _checked(rows: Columns) -> Columns:
    if bad := not_finite(rows):
        name, row, value = bad
        where = f"environment {rows['env'][row]} at step {rows['step'][row]}"
        raise ValueError(f"{name} is {value} in {where} of its episode")
    return rows
