"""A Gymnasium vector environment, in any autoreset mode, as a source of checked rows."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv

from actors.envs.reading.costs import added, episode_columns, read_costs, step_columns
from actors.envs.reading.goals import Goals
from actors.envs.reading.info_values import Values, as_columns, info_of, read_values
from actors.envs.reading.known_wrappers import action_space_of, refuse_untrue_scores, tap_rewards
from actors.envs.reading.masks import (
    MASK,
    flat_mask,
    has_any,
    is_in_parts,
    mask_column,
    mask_leaf,
    mask_reader,
    masks_in,
)
from actors.envs.reading.methods import method_of
from actors.envs.reading.spaces import describe, random_action, without
from actors.envs.reading.tensors import tensor_maker
from actors.envs.stepping.autoreset import Seen, declared_mode, observed_mode
from actors.envs.stepping.env_list import EnvList
from actors.envs.stepping.final_observations import FinalObservations, differs
from actors.envs.stepping.seats import Matchmaker
from actors.envs.stepping.stepper import Arrival, Reading
from apex_plumbing.sections import ConfigError
from replay_service.data.leaf import Leaf, as_array
from replay_service.data.roster import DEFAULT_POLICY, Roster
from replay_service.data.rows import COUNTED_AS_ALL
from replay_service.data.spec import ACTION_MASK, Columns, not_finite, select

_TIME_OUTS = "time_outs"  # The key under which Isaac Lab's extras flag the ends that are time limits.


class VectorStepper:
    """Every environment has one row to act on at every step, unless it is still busy in a thread.

    Under NEXT_STEP that includes an episode's final row, whose action the environment ignores.

    Args:
        roster: says whether a mask comes beside the observation. Without one, the first reset shows that.

    Attributes:
        mode: when the environments start their next episodes.
    """

    matchmaker: Matchmaker | None = None
    is_closed = False

    def __init__(
        self, envs: VectorEnv[Any, Any, Any], reading: Reading, roster: Roster | None = None
    ) -> None:
        self._envs = envs
        self._info_keys = reading.info_keys
        self._cost_keys = reading.cost_keys
        self._name = reading.id or str(envs)
        self.count = envs.num_envs
        self.next_episode = 0
        self.metadata: Mapping[str, Any] = envs.metadata
        spaces = (without(envs.single_observation_space, reading.leave_out), action_space_of(envs))
        self.spaces: tuple[Space[Any], Space[Any]] | None = spaces
        self._spec = describe(*spaces, reading.leaves)
        can_mask = self._spec.action.kind == "discrete" and ACTION_MASK not in self._spec.leaves
        known = roster.specs.get(DEFAULT_POLICY) if roster and can_mask else None
        # This stays true for as long as the environment has given no mask.
        self._seeks_mask = can_mask and reading.action_masks and not (known and known.mask)
        self._has_given_roster = roster is not None
        self._take_mask(known.mask if known else None, joint=bool(known and known.joint_mask))
        if reading.true_scores:
            refuse_untrue_scores(envs)
        self._own_rewards = tap_rewards(envs) if reading.true_scores else None
        self._to_tensors: Callable[[Any], Any] | None = None
        self._is_new = True
        self._finals = FinalObservations(envs, self._spec, self._name)
        self._before: Columns = {}  # The rows that the next actions are chosen on.
        lanes = np.arange(self.count, dtype=np.int32)
        self._constant: Columns = {
            "env": lanes,
            "lane": lanes,
            "agent": np.zeros(self.count, np.int16),
            "counted_as": np.full(self.count, COUNTED_AS_ALL, np.uint8),
        }
        self._next_step = np.zeros(self.count, np.int32)
        self._returns = np.zeros(self.count)
        self._cost_sums = np.zeros((self.count, len(self._cost_keys)))
        self._episodes = np.zeros(self.count, np.int64)
        self._everyone = np.ones(self.count, bool)
        self._goals: Goals | None = None
        self._info: dict[str, Any] = {}  # The `info` of the latest step.
        self._over = np.zeros(self.count, bool)  # The environments whose episodes the latest step ended.
        self.mode = declared_mode(envs) or reading.autoreset_mode or observed_mode(self._play, self._name)

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def scannable(self) -> None:
        return None

    def reset(self, seed: int | None) -> Arrival:
        no = np.zeros(self.count, bool)
        self._next_step = np.zeros(self.count, np.int32)
        observation, info = self._first_reset(seed) if self._is_new else self._envs.reset(seed=seed)
        if self._own_rewards:
            self._own_rewards(self._everyone)
        rows = self._rows(observation, np.zeros(self.count), no, no, info)
        self._next_step = self._next_step + 1
        for name, leaf in self._spec.leaves.items():
            if rows[name].shape[1:] != leaf.shape:
                raise ValueError(f"{name} has shape {rows[name].shape[1:]}, and its space {leaf.shape}")
        rows |= step_columns(self._cost_keys, np.zeros_like(self._cost_sums))
        self._start(rows, ~no)
        self._before = rows
        return Arrival({}, {DEFAULT_POLICY: rows}, np.zeros(self.count, np.int32), None)

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        """An environment that is truncated at `max_steps` is of no more use until `reset`."""
        step = self._finals.step if self.mode is AutoresetMode.SAME_STEP else self._envs.step
        observation, reward, terminated, truncated, info = self._stepped(step, actions[DEFAULT_POLICY])
        if isinstance(info, Mapping) and _TIME_OUTS in info:
            is_late = (as_array(info[_TIME_OUTS]) > 0) & np.logical_or(terminated, truncated)
            is_told_apart = np.logical_and(terminated, truncated)  # Then it has truly ended as well.
            terminated, truncated = (
                np.greater(terminated, is_late) | is_told_apart,
                np.logical_or(truncated, is_late),
            )
        if self._seeks_mask and has_any(self._masks(info)):
            raise ConfigError(
                f"env.id: {self._name} gives an {MASK} at a step, and gave none at its first reset, so the "
                "agent cannot obey it. Give one at reset too, or set env.action_masks=false"
            )
        rows = self._rows(observation, reward, terminated, truncated, info)
        before, self._before = self._before, rows
        arrived = self._arrived()
        self._next_step = self._next_step + arrived
        acted = np.minimum(rows["step"], arrived)
        over = rows["terminated"] | rows["truncated"]
        self._info = info
        self._over = over
        self._returns += self._own_rewards(arrived) if self._own_rewards else rows["reward"]
        if self._cost_keys:
            costs = self._costs(acted > 0)
            rows |= step_columns(self._cost_keys, costs)
            self._cost_sums = added(self._cost_sums, costs)
        if np.count_nonzero(only_reset := arrived > acted):
            self._start(rows, only_reset)
        ended = over
        if max_steps is not None:
            rows["truncated"] |= (rows["step"] >= max_steps) & ~rows["terminated"]
            ended = over | rows["truncated"]
        if not np.count_nonzero(ended):
            return Arrival({}, self._acting(rows, arrived), acted, None)
        episodes = {
            "returns": self._returns[ended],
            "agent_returns": self._returns[ended, None],
            "lengths": rows["step"][ended],
            "envs": rows["env"][ended],
            "episodes": self._episodes[ended],
        }
        if info or isinstance(self._envs, EnvList):
            episodes |= as_columns([self._values(index) for index in episodes["envs"].tolist()])
        episodes |= episode_columns(self._cost_keys, self._cost_sums[ended])
        final = {}
        if self.mode is AutoresetMode.NEXT_STEP:
            self._next_step[over] = 0
        elif over.any():
            final[DEFAULT_POLICY] = self._restart(rows, before, over, info)
        return Arrival(final, self._acting(rows, arrived), acted, episodes)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        self._wait_for(range(self.count))
        for env in self._envs.envs if isinstance(self._envs, EnvList) else [self._envs]:
            method_of(env, method, self._name)(*args, **kwargs)

    def goals(self) -> Goals:
        self._goals = self._goals or Goals(self._envs, self._spec, self._infos, self._wait_for)
        return self._goals

    def render(self) -> Any:
        return (self._envs.render() or [None])[0]

    def close(self) -> None:
        self._envs.close()

    def _stepped(self, step: Callable[[Any], Any], actions: Any) -> Any:
        if not self._to_tensors:
            return step(actions)
        observation, *results, info = step(self._to_tensors(actions))
        return observation, *map(as_array, results), info

    def _play(self) -> Iterator[Seen]:
        """Random play, in which nothing is assumed about resets."""
        observation, info = self._first_reset(None) if self._is_new else self._envs.reset(seed=None)
        rng = np.random.default_rng()
        paid = ended = False
        while True:
            rows = self._observed(observation, info)
            last = self._finals.given(info, 0) if ended else None
            shown = b"".join(rows[name][0].tobytes() for name in self._spec.observed)
            yield Seen(shown, paid, ended, replaced=last is not None and differs(last, rows, 0))
            actions = self._spec.nest_action(random_action(self._spec, rows, rng))
            observation, reward, terminated, truncated, info = self._stepped(self._envs.step, actions)
            paid = bool(np.ravel(reward)[0])
            ended = bool(terminated[0] or truncated[0])

    def _arrived(self) -> np.ndarray:
        if not isinstance(self._envs, EnvList) or len(self._envs.arrived) == self.count:
            return self._everyone
        arrived = np.zeros(self.count, bool)
        arrived[self._envs.arrived] = True
        return arrived

    def _acting(self, rows: Columns, arrived: np.ndarray) -> dict[str, Columns]:
        return {DEFAULT_POLICY: rows if arrived is self._everyone else select(rows, arrived)}

    def _wait_for(self, envs: Iterable[int]) -> None:
        if isinstance(self._envs, EnvList):
            self._envs.threads.wait_for(envs)

    def _first_reset(self, seed: int | None) -> tuple[Any, Any]:
        """Find out whether the environment gives masks, and whether it takes tensors."""
        observation, info = self._envs.reset(seed=seed)
        self._is_new = False
        if self._seeks_mask and (found := [mask for mask in self._masks(info) if mask is not None]):
            self._seeks_mask = False
            if self._has_given_roster:  # Its policy learnt without the mask, and the driver has said so.
                self._take_mask(None)
            else:
                self._take_mask(mask_leaf(self._spec, flat_mask(found[0])), joint=not is_in_parts(found[0]))
        to_tensors = tensor_maker(self._envs.first_obs if isinstance(self._envs, EnvList) else observation)
        if to_tensors is None:
            return observation, info
        inputs = self._observed(observation, info)
        actions = self._spec.nest_action(random_action(self._spec, inputs, np.random.default_rng(0)))
        # Some give tensors and take arrays. If neither works, the next step says why.
        takes_arrays = not self._can_step(to_tensors(actions), seed) and self._can_step(actions, seed)
        self._to_tensors = None if takes_arrays else to_tensors
        return self._envs.reset(seed=seed)

    def _can_step(self, actions: Any, seed: int | None) -> bool:
        self._envs.reset(seed=seed)
        step = self._envs.step_all if isinstance(self._envs, EnvList) else self._envs.step
        with suppress(TypeError, ValueError, LookupError, AttributeError, AssertionError, RuntimeError):
            step(actions)
            return True
        return False

    def _take_mask(self, mask: Leaf | None, joint: bool = False) -> None:
        self._spec = self._spec.with_mask(mask, joint)
        self.roster = Roster(specs={DEFAULT_POLICY: self._spec})
        if isinstance(self._envs, EnvList):
            self._envs.reads_masks = self._seeks_mask or mask is not None

    @cached_property
    def _read_masks(self) -> Callable[[Any], list[Any]]:
        return mask_reader(self._envs)

    def _masks(self, info: dict[str, Any]) -> list[Any]:
        return self._envs.masks if isinstance(self._envs, EnvList) else self._read_masks(info)

    def _final_masks(self, info: dict[str, Any]) -> list[Any]:
        if isinstance(self._envs, EnvList):
            return self._envs.final_masks
        return masks_in(info.get("final_info"), self.count)

    def _observed(self, observation: Any, info: dict[str, Any]) -> Columns:
        columns = self._spec.flatten(observation)
        if self._spec.mask:
            columns[ACTION_MASK] = mask_column(self._masks(info), self._spec)
        return columns

    def _values(self, index: int) -> Values:
        if isinstance(self._envs, EnvList):
            return self._envs.values(index, self._over[index])
        return read_values(self._info_of(index), self._info_keys)

    def _costs(self, acted: np.ndarray) -> np.ndarray:
        if isinstance(self._envs, EnvList):
            return np.where(acted[:, None], self._envs.costs, np.nan)
        costs = np.full_like(self._cost_sums, np.nan)
        for index in np.flatnonzero(acted).tolist():
            # Without a `final_info`, the step's own `info` is all that there is.
            costs[index] = read_costs(self._cost_keys, self._info_of(index) or info_of(self._info, index))
        return costs

    def _infos(self) -> list[Any]:
        if isinstance(
            self._envs, EnvList
        ):  # Hindsight runs it under NEXT_STEP, so no reset has replaced them.
            return self._envs.infos
        return [self._info_of(index) for index in range(self.count)]

    def _info_of(self, index: int) -> Any:
        has_restarted = self._over[index] and self.mode is AutoresetMode.SAME_STEP
        return info_of(self._info.get("final_info") if has_restarted else self._info, index)

    def _restart(self, rows: Columns, before: Columns, over: np.ndarray, info: dict[str, Any]) -> Columns:
        """Return the final rows, and put the next episodes' first ones in their place."""
        final = select(rows, over)
        if self.mode is AutoresetMode.SAME_STEP:
            if self._spec.mask:
                final[ACTION_MASK] = mask_column(self._final_masks(info), self._spec)[over]
            for place, env in enumerate(np.flatnonzero(over).tolist()):
                for name, values in self._finals.of(env, info, rows, before).items():
                    final[name][place] = values[0]
        else:
            first = self._observed(*self._envs.reset(options={"reset_mask": over}))
            if self._spec.mask:  # The reset's `info` has no masks for the environments that went on.
                first[ACTION_MASK][~over] = rows[ACTION_MASK][~over]
            rows |= first
        for name in ("terminated", "truncated", "step"):
            rows[name][over] = 0
        self._next_step[over] = 1
        self._start(checked(rows), over)
        return checked(final)

    def _start(self, rows: Columns, first: np.ndarray) -> None:
        count = int(np.count_nonzero(first))
        rows["episode"] = self._episodes = self._episodes.copy()  # Logged rows hold the old array.
        self._episodes[first] = np.arange(count) + self.next_episode
        self.next_episode += count
        self._returns[first] = rows["reward"][first] = 0
        self._cost_sums[first] = np.nan

    def _rows(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: dict[str, Any]
    ) -> Columns:
        terminated = np.array(terminated, bool)
        step = self._next_step
        values = self._observed(observation, info) | {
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
        return checked(rows) if not_finite(values) else rows


def checked(rows: Columns) -> Columns:
    if bad := not_finite(rows):
        name, row, value = bad
        where = f"environment {rows['env'][row]} at step {rows['step'][row]}"
        raise ValueError(f"{name} is {value} in {where} of its episode")
    return rows
