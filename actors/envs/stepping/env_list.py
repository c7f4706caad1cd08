"""Single Gymnasium environments as one vector environment."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.envs.reading.costs import read_costs
from actors.envs.reading.info_values import Values, read_values
from actors.envs.reading.masks import copied_mask, mask_in, mask_method
from actors.envs.reading.spaces import describe, one_number, without
from actors.envs.reading.tensors import skip_checker
from actors.envs.stepping.stepper import Reading
from actors.envs.stepping.threads import EnvThreads, Threading


class EnvList(VectorEnv[Any, Any, Any]):
    """Steps the environments, perhaps in threads, and checks each result so that an error names its source.

    Gymnasium's `SyncVectorEnv` does the same at several times the cost, most of it to merge the infos,
    which are kept apart here. The arrays of an observation are written again by the next call.

    Attributes:
        arrived: the environments that the latest results are of. Unless the threads are in lockstep, the
            others are still busy: their rewards and flags are zero, and their observations mean nothing.
        reads_masks: fill `masks`, and `final_masks` for episodes that end.
        infos: each environment's latest `info`.
        costs: those of each environment's latest step.
        first_obs: the observation of the latest reset, as the environment gave it.
    """

    def __init__(
        self, envs: Sequence[gym.Env[Any, Any]], mode: AutoresetMode, reading: Reading, threading: Threading
    ) -> None:
        self.envs = envs
        self.threads = EnvThreads(threading)
        self.arrived = list(range(len(envs)))
        self._info_keys = reading.info_keys
        self.infos: list[Any] = [None] * len(envs)
        self._cost_keys = reading.cost_keys
        self.costs = np.zeros((len(envs), len(reading.cost_keys)))
        self._final_values: dict[int, Values] = {}
        self.reads_masks = False
        self.masks: list[Any] = [None] * len(envs)
        self.final_masks = list(self.masks)
        self.first_obs: Any = None
        self._mask_methods = [mask_method(env) for env in envs]
        self.num_envs = len(envs)
        self.autoreset_mode = mode
        self.metadata = dict(envs[0].metadata)
        self.single_observation_space = envs[0].observation_space
        self.single_action_space = envs[0].action_space
        observed = without(self.single_observation_space, reading.leave_out)
        for env in envs:
            spaces = (without(env.observation_space, reading.leave_out), env.action_space)
            if spaces != (observed, self.single_action_space):
                raise ValueError("the instances of the environment differ in their spaces")
        self._spec = describe(observed, self.single_action_space, reading.leaves)
        self._columns = {
            name: np.zeros((len(envs), *leaf.shape), leaf.dtype) for name, leaf in self._spec.leaves.items()
        }
        self._observation = self._spec.nest_padded(self._columns)
        self._steps = [0] * len(envs)
        self._is_over = [False] * len(envs)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.threads.all_results()  # Steps that are under way end first, and are not used.
        for index in range(self.num_envs):
            self.threads.start(index, self._reset, None if seed is None else seed + index)
        self.arrived = list(self.threads.all_results())
        return self._observation, {}

    def step(self, actions: Any) -> Any:
        """Take an action for each environment that has `arrived`."""
        self._start_steps(actions)
        outcomes = self.threads.next_results()
        self.arrived = list(outcomes)
        rewards = [0.0] * self.num_envs
        terminated = [False] * self.num_envs
        truncated = [False] * self.num_envs
        info: dict[str, Any] = {}
        for index, outcome in outcomes.items():
            rewards[index], terminated[index], truncated[index], final_obs = outcome
            if final_obs is not None:
                info.setdefault("final_obs", np.empty(self.num_envs, object))[index] = final_obs
        return self._observation, rewards, terminated, truncated, info

    def step_all(self, actions: Any) -> None:
        """Step, and wait for every environment, so that any error is raised here. Call `reset` next."""
        self._start_steps(actions)
        self.threads.all_results()

    def values(self, index: int, is_over: bool) -> Values:
        """The numbers in the `info` of an environment's last step."""
        return self._final_values[index] if is_over else read_values(self.infos[index], self._info_keys)

    def render(self) -> Any:
        return (self.envs[0].render(),)

    def close_extras(self, **kwargs: Any) -> None:
        for index in self.threads.close(self.num_envs):
            self.envs[index].close()

    def _start_steps(self, actions: Any) -> None:
        for place, index in enumerate(self.arrived):
            self.threads.start(index, self._step, self._spec.action_at(actions, place))

    def _step(self, index: int, action: Any) -> tuple[float, bool, bool, Any]:
        """The reward, both flags, and the last observation if a reset has replaced it.

        This may run in a thread, so it writes only to the environment's own places.
        """
        if self._is_over[index]:
            self._reset(index, None)
            return 0.0, False, False, None
        obs, reward, ends, is_cut, self.infos[index] = self.envs[index].step(action)
        self._steps[index] += 1
        reward = self._take(index, obs, reward)
        if self._cost_keys:
            self.costs[index] = read_costs(self._cost_keys, self.infos[index])
        if self.reads_masks:  # After a termination, no action is left to ask about.
            self.masks[index] = None if ends else self._mask(index)
        if not (ends or is_cut):
            return reward, False, False, None
        self.final_masks[index] = self.masks[index]
        self._is_over[index] = True
        # Read them before the reset, which may empty the dict.
        self._final_values[index] = read_values(self.infos[index], self._info_keys)
        final_obs = None
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            final_obs = self._spec.conformed(obs)
            self._reset(index, None)
        return reward, bool(ends), bool(is_cut), final_obs

    def _reset(self, index: int, seed: int | None) -> None:
        self._steps[index] = 0
        self._is_over[index] = False
        env = self.envs[index]
        try:
            obs, self.infos[index] = env.reset(seed=seed, options=None)
        except RuntimeError as error:
            if not ("requires grad" in str(error) and skip_checker(env)):
                raise
            obs, self.infos[index] = env.reset(seed=seed, options=None)
        self._take(index, obs, 0)
        self.first_obs = obs
        if self.reads_masks:
            self.masks[index] = self._mask(index)

    def _mask(self, index: int) -> Any:
        method = self._mask_methods[index]
        return copied_mask(method() if method else mask_in(self.infos[index]))

    def _take(self, index: int, obs: Any, reward: Any) -> float:
        try:
            self._spec.write(obs, self._columns, index)
            return one_number(reward)
        except ValueError as error:
            where = f"environment {index} at step {self._steps[index]} of its episode"
            raise ValueError(f"{error} in {where}") from None
