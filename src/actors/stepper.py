"""A Gymnasium vector environment, in any autoreset mode, as a source of checked rows."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.spaces import describe
from replay_service.spec import Columns, select


class Stepper:
    """Gives every environment one row a call: observation, reward, flags and step number.

    Step 0 is an episode's first row. Nothing that is returned shares memory with the environment.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        if not isinstance(envs, VectorEnv):
            raise TypeError(
                f"expected a vector environment, as gymnasium.make_vec(...) gives, not {type(envs).__name__}"
            )
        self._envs = envs
        self.count = envs.num_envs
        self.spec = describe(envs.single_observation_space, envs.single_action_space)
        # Before Gymnasium 1.3 instances share their metadata, so an attribute is the better source.
        declared = envs.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self._mode = AutoresetMode(getattr(envs.unwrapped, "autoreset_mode", declared))
        self._lanes = np.arange(self.count, dtype=np.int32)
        self._next_step = np.zeros(self.count, np.int32)

    def reset(self, seed: int | None) -> Columns:
        observation, _ = self._envs.reset(seed=seed)
        self._next_step = np.ones(self.count, np.int32)
        no = np.zeros(self.count, bool)
        return self._checked(
            self._rows(observation, np.zeros(self.count), no, no, np.zeros(self.count, np.int32))
        )

    def step(self, action: Any) -> list[Columns]:
        """Return the rows that arrive, oldest first; the last entry has one for each environment.

        Under NEXT_STEP an episode's final row is one of those, and the action on it is ignored.
        The other modes reset at once, so final rows come in an entry of their own.
        """
        observation, reward, terminated, truncated, info = self._envs.step(action)
        rows = self._checked(self._rows(observation, reward, terminated, truncated, self._next_step))
        ended = rows["terminated"] | rows["truncated"]
        self._next_step = rows["step"] + 1
        if not ended.any():
            return [rows]
        if self._mode is AutoresetMode.NEXT_STEP:
            self._next_step[ended] = 0
            return [rows]
        final = select(rows, ended)
        if self._mode is AutoresetMode.SAME_STEP:
            last = [self.spec.flatten(one) for one in info["final_obs"][ended]]
            final |= {name: np.stack([one[name] for one in last]) for name in self.spec.leaves}
        else:
            rows |= self.spec.flatten(self._envs.reset(options={"reset_mask": ended})[0])
        for name in ("reward", "terminated", "truncated", "step"):
            rows[name][ended] = 0
        self._next_step[ended] = 1
        return [self._checked(final), self._checked(rows)]

    def _rows(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, step: np.ndarray
    ) -> Columns:
        terminated = np.array(terminated, bool)
        return self.spec.flatten(observation) | {
            "reward": np.array(reward, np.float64).reshape(self.count),
            "terminated": terminated,
            "truncated": np.greater(truncated, terminated),  # Of both flags, terminated wins.
            "step": step,
            "env": self._lanes,
        }

    def _checked(self, rows: Columns) -> Columns:
        for name in (*self.spec.leaves, "reward"):
            values = rows[name]
            if values.dtype.kind == "f" and not np.isfinite(values).all():
                bad = np.argwhere(~np.isfinite(values))[0]
                where = f"environment {rows['env'][bad[0]]} at step {rows['step'][bad[0]]}"
                raise ValueError(f"{name} is {values[tuple(bad)]} in {where} of its episode")
        return rows
