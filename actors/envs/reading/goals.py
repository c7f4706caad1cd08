"""Gymnasium's goal environments: where their goals lie, and what a step would earn under another goal."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from actors.envs.reading.info_values import SUCCESS_KEYS
from actors.envs.reading.methods import instances, layers
from actors.envs.reading.spaces import one_number
from replay_service.data.leaf import as_array
from replay_service.data.spec import Columns, Spec, not_finite

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"
REWARD = "compute_reward"
TERMINATED = "compute_terminated"


class CannotRelabel(ValueError):
    """Hindsight cannot apply to the environment. The message says why."""


class NoGoals(CannotRelabel):
    """Nothing about the environment suggests that it has goals."""


class Goals:
    """The goals of all the environments of a stepper.

    Args:
        infos: gives each environment's `info` of the latest step.
        wait_for: returns once the given environments are not busy in a thread.

    Attributes:
        spec: describes the observation's two goals, and nothing else of it.
        columns: maps each column of the desired goal to the same column of the achieved one.
        layers: each environment's wrappers from the outside in, down to the layer that has `compute_reward`.

    Raises:
        CannotRelabel: the environments have no goals, or a wrapper hides them from the agent.
    """

    def __init__(
        self,
        envs: VectorEnv[Any, Any, Any],
        spec: Spec,
        infos: Callable[[], list[Any]],
        wait_for: Callable[[Sequence[int]], None],
    ) -> None:
        self.infos = infos
        self._wait_for = wait_for
        stacks = [[*layers(envs), *layers(env)] for env in instances(envs) or [None] * envs.num_envs]
        self.layers = [_down_to(stack, REWARD) for stack in stacks]
        self._ends = [_down_to(stack, TERMINATED)[-1:] for stack in stacks]
        leaves = tuple(leaf for leaf in spec.observation if leaf.path[:1] in ((ACHIEVED,), (DESIRED,)))
        self.spec = Spec(observation=leaves, action=spec.action)
        if {leaf.path[0] for leaf in leaves} != {ACHIEVED, DESIRED}:
            if self.layers[0] and _has_goals(self.layers[0][-1]):
                raise CannotRelabel(f"a wrapper or env.leave_out hides its {ACHIEVED} or {DESIRED}")
            raise NoGoals(f"its observation is no Dict with {ACHIEVED} and {DESIRED}")
        if not all(self.layers):
            raise CannotRelabel(f"it has no method {REWARD} in the worker's own process")
        shapes = {name: leaf.shape for name, leaf in self.spec.observed.items()}
        self.columns = {
            name: name.replace(DESIRED, ACHIEVED, 1) for name in shapes if name.startswith(f"obs/{DESIRED}")
        }
        is_paired = all(shapes[name] == shapes.get(achieved) for name, achieved in self.columns.items())
        if not is_paired or len(shapes) != 2 * len(self.columns):
            raise CannotRelabel(f"its {ACHIEVED} and {DESIRED} differ in shape")

    def outcomes(self, env: int, rows: Columns, infos: Sequence[Any]) -> tuple[np.ndarray, np.ndarray]:
        """The reward and the termination that environment `env` gives for arriving at each of `rows`."""
        self._wait_for([env])
        infos = list(map(_without_success, infos))
        try:
            reward = self._ask(self.layers[env][-1], REWARD, rows, infos)
        except NotImplementedError:
            raise CannotRelabel(f"its {REWARD} is not implemented") from None
        if bad := not_finite({"reward": reward}):
            raise CannotRelabel(f"its {REWARD} gave {bad[2]}")
        terminated = np.zeros(len(infos), bool)
        for layer in self._ends[env]:
            try:
                terminated = self._ask(layer, TERMINATED, rows, infos) != 0
            except NotImplementedError:  # It is only inherited, from an abstract GoalEnv.
                self._ends[env] = []
        return reward, terminated

    def _ask(self, layer: Any, name: str, rows: Columns, infos: Sequence[Any]) -> np.ndarray:
        """Try one goal at a time first, since a method for single goals may silently misread a batch."""
        method = getattr(layer, name)
        try:
            steps = zip(*map(_singles, self._copies(rows)), infos, strict=True)
            return np.array([one_number(method(*step)) for step in steps])
        except NotImplementedError:
            raise
        except Exception as on_one:
            try:
                answers = method(*self._copies(rows), np.fromiter(infos, object))
                return as_array(answers).astype(float).reshape(len(infos))
            except Exception as on_batch:
                raise CannotRelabel(
                    f"its {name}(achieved_goal, desired_goal, info) failed on one goal ({on_one!r:.200}) "
                    f"and on a batch ({on_batch!r:.200})"
                ) from on_one

    def _copies(self, rows: Columns) -> tuple[Any, Any]:
        """Copy the achieved and the desired goals, since a method may write into its arguments."""
        nested = self.spec.nest({name: rows[name].copy() for name in self.spec.observed})
        return nested[ACHIEVED], nested[DESIRED]


def copied_info(info: Any) -> Any:
    """Copy the dicts, lists and arrays in an `info`, which the environment may reuse at its next step."""
    if isinstance(info, dict):
        return {key: copied_info(value) for key, value in info.items()}
    if type(info) is list:
        return [copied_info(value) for value in info]
    return info.copy() if isinstance(info, np.ndarray) else info


def _without_success(info: Any) -> Any:
    """Drop the keys of success, which hold only for the real goal. A method that needs them then fails."""
    if not isinstance(info, dict):
        return info
    return {key: value for key, value in info.items() if key not in SUCCESS_KEYS}


def _down_to(stack: list[Any], method: str) -> list[Any]:
    """The layers from the outside down to the first that has the method, or none if no layer has it."""
    for depth, layer in enumerate(stack, 1):
        if callable(getattr(layer, method, None)):
            return stack[:depth]
    return []


def _has_goals(layer: Any) -> bool:
    space = getattr(layer, "observation_space", None)
    return isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= set(space.spaces)


def _singles(batch: Any) -> list[Any]:
    """A batch of goals, which may be nested, as a list of them."""
    if isinstance(batch, Mapping):
        return [dict(zip(batch, goal, strict=True)) for goal in _singles(tuple(batch.values()))]
    if isinstance(batch, tuple):
        return list(zip(*map(_singles, batch), strict=True))
    return list(batch)
