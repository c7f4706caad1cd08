"""The one Agent: it acts in the workers, in evaluation, and in users' programs."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from actors.lasting_noise import LastingNoise
from apex_plumbing.objects import import_named
from apex_plumbing.sections import ConfigError
from replay_service.data.entities import padded_mask
from replay_service.data.leaf import as_array
from replay_service.data.spec import (
    ACTION_MASK,
    Columns,
    Spec,
    choices_in,
    is_forbidden,
    not_finite,
    select,
    strides,
)
from replay_service.data.views import Views
from replay_service.messages import Weights


class ActingPolicy(Protocol):
    """What acting needs from a policy, over numpy arrays. `learner` supplies one."""

    views: Views
    state_size: int  # Floats of recurrent state per environment, zero at an episode's start.
    epsilon: float  # The chance of a random action under `explore=True`.
    lasting_noise_steps: int  # How long its Gaussian noise lasts.
    explores_by_part: bool  # Each element of a discrete action is random by itself.

    def act(
        self, inputs: Columns, state: np.ndarray, rng: np.random.Generator | None
    ) -> tuple[np.ndarray, np.ndarray, Columns]:
        """The action, the next state, and notes on each decision. Greedy without an `rng`."""

    def random_action(self, inputs: Columns, rng: np.random.Generator) -> np.ndarray:
        """A legal action for each environment, chosen uniformly."""

    def to_env(self, action: np.ndarray) -> Any:
        """The action as the environment takes it."""


class TrainedPolicy(ActingPolicy, Protocol):
    """A policy that a learner keeps up to date."""

    stored_notes: tuple[str, ...]  # The notes that travel to the learner.

    def load(self, weights: Weights) -> None: ...

    def follow_members(
        self, inputs: Columns, members: np.ndarray, allowed: np.ndarray | None
    ) -> np.ndarray | None:
        """Each row's best action by its member, among any `allowed`. None if no members have come."""

    def chances_of_change(self, inputs: Columns) -> np.ndarray:
        """[rows, actions]: how likely each action is to change the observation, as far as is known."""

    def first_priorities(self, batch: Columns) -> np.ndarray | None:
        """Priorities of windows not yet stored. None gives them the highest so far."""


@dataclass(slots=True)
class Decision:
    """One choice for each environment."""

    action: np.ndarray  # As the policy gave it, and as replay holds it.
    env_action: Any
    state: np.ndarray  # The recurrent state that the choice started from.
    notes: Columns


def exploration(policy: ActingPolicy, explore: bool | float) -> tuple[bool, float]:
    """Turn a user's `explore` into the last two arguments of `Agent.decide`."""
    if isinstance(explore, bool | np.bool_):
        return bool(explore), policy.epsilon * bool(explore)
    if not 0 <= explore <= 1:
        raise ValueError(f"explore should be True, False or a chance from 0 to 1, not {explore}")
    return True, float(explore)


def _mask_rows(mask: Any, count: int, spec: Spec) -> np.ndarray:
    size = spec.leaves[ACTION_MASK].size
    if mask is None and spec.is_mask_optional:
        return np.ones((count, size), np.int8)
    if mask is None:  # Training never taught it that a forbidden action is bad.
        raise ValueError(
            "this agent learnt with its environment's action mask, and without one it may prefer illegal "
            f"actions: pass mask= to act(). A mask of {size} ones allows every action"
        )
    if spec.picks:
        mask = [padded_mask(one, size) for one in (mask if len(mask) and np.ndim(mask[0]) else [mask])]
    parts = mask if isinstance(mask, list | tuple) and np.ndim(mask[0]) else [mask]
    flat = np.concatenate([as_array(part).ravel() for part in parts])
    if flat.size != count * size:
        raise ValueError(f"mask has {flat.size} entries; expected {size} for each of {count} observations")
    return (flat.reshape(count, size) > 0).astype(np.int8)


def with_mask_inside(spec: Spec, obs: Any, mask: Any) -> Any:
    """A game's mask from `info` is a part of the observation that its policy takes."""
    if ACTION_MASK not in spec.leaves:
        raise ValueError("this agent was trained without action masks, so it takes none")
    is_whole = isinstance(obs, Mapping) and ("action_mask" in obs or "observation" in obs)
    is_nested = all(leaf.path[0] in ("action_mask", "observation") for leaf in spec.observation)
    if is_nested and not is_whole:
        obs = {"observation": obs}
    if not isinstance(obs, Mapping):
        raise ValueError(f"obs should be a mapping, and is a {type(obs).__name__}")
    return {**obs, "action_mask": mask}


class Agent:
    """A policy with its memory: the history that its views read, and its recurrent state.

    Get one from `apex.load_agent`. It serves one environment or a batch of them.
    """

    _step: np.ndarray
    _state: np.ndarray
    _history: Columns

    def __init__(self, policy: ActingPolicy, seed: int | Sequence[int] | None = None) -> None:
        self.policy = policy
        self._views = policy.views.for_acting()
        self.spec = self._views.spec
        self._connectors = [(path, import_named(path, "connectors")) for path in self.spec.connectors]
        self._rng = np.random.default_rng(seed)
        steps = policy.lasting_noise_steps
        self._noise: Any = LastingNoise(self._rng, steps) if steps > 1 else self._rng
        self.reads_rewards = "reward" in self._views.depths
        self.remembers = bool(policy.state_size or self._views.lookback or self.spec.views)
        self._warned = False
        observed = self.spec.observed.items()
        self._discrete_bounds = {name: leaf.bounds() for name, leaf in observed if leaf.kind == "discrete"}
        is_masked = ACTION_MASK in self._views.inputs and self.spec.action.kind == "discrete"
        self._guards_mask = is_masked and self.spec.guards_mask
        self._allocate(0)

    def reset(self, done: Any = None) -> None:
        """Start a new episode: everywhere, or where `done`, one flag for each environment, is set."""
        if done is None:
            self._allocate(0)
        elif self.remembers and len(self._step):
            mask = np.ravel(done).astype(bool)
            if len(mask) != len(self._step):
                raise ValueError(f"done needs a flag for each of {len(self._step)} environments, not {done}")
            if mask.any():
                self._state = self._state.copy()  # A policy may have returned the array that was logged.
                for memory in (self._step, self._state, *self._history.values()):
                    memory[mask] = 0

    def act(self, obs: Any, reward: Any = None, explore: bool | float = False, *, mask: Any = None) -> Any:
        """Return the action for an observation, or the actions for a batch of them.

        Args:
            obs: as the environment gave it.
            reward: the one that came with `obs`. Only a view of rewards reads it.
            explore: False is greedy, and True explores in the policy's own way. A number also
                sets the chance of a random action.
            mask: the legal actions, for an environment that gives them beside `obs`.
                An agent that learnt with such masks needs one.
        """
        rows = self.spec.flatten(
            obs if mask is None or self.spec.mask else with_mask_inside(self.spec, obs, mask)
        )
        single = self._is_single(rows)
        if single:
            rows = {name: values[None] for name, values in rows.items()}
        count = len(next(iter(rows.values())))
        if self.spec.mask:
            rows[ACTION_MASK] = _mask_rows(mask, count, self.spec)
        if self.reads_rewards:
            rows["reward"] = self._reward(reward, count)
        if bad := not_finite(rows):
            raise ValueError(f"{bad[0]} holds a value that is not finite")
        self._check_discrete(rows)
        action = self.decide(rows, *exploration(self.policy, explore)).env_action
        return self.spec.action_at(action, 0) if single else action

    def decide(self, rows: Columns, explore: bool, epsilon: float | np.ndarray) -> Decision:
        """Take one row for each environment, choose, and remember both."""
        count = len(next(iter(rows.values())))
        if count != len(self._step):
            if len(self._step) and self.remembers:
                raise ValueError(
                    f"this agent remembers {len(self._step)} environments and got {count}; call reset() first"
                )
            self._allocate(count)
        if self.spec.is_mask_optional and ACTION_MASK not in rows:
            rows = rows | {ACTION_MASK: _mask_rows(None, count, self.spec)}
        inputs = self._inputs(rows)
        state = self._state
        if isinstance(epsilon, float) and epsilon == 1 and not state.size:
            action = self.policy.random_action(inputs, self._rng)
            notes = Columns()
        else:
            action, self._state, notes = self.policy.act(inputs, state, self._noise if explore else None)
            if explore:
                self._explore(action, inputs, epsilon)
                self._overrule(action, rows, inputs, state)
            if self._guards_mask:
                self._make_legal(action, inputs, explore)
        if "action" in self._history:
            self._remember("action", action)
        self._step += 1
        env_action = self.spec.nest_action(self.policy.to_env(action))
        for path, connector in self._connectors:
            try:
                env_action = connector(env_action)
            except Exception as error:
                raise ConfigError(f"connectors: {path} failed: {error!r}") from error
        return Decision(action, env_action, state, notes)

    def decide_in_lanes(self, rows: Columns, explore: bool, epsilon: float | np.ndarray) -> Decision:
        """Decide for the agents that `rows` belong to, which may be only some of those that it serves.

        A row's `lane` says whose memory to use. A row with `step` 0 clears that memory first.
        """
        self._check_discrete(rows)
        self._set_noise_lanes(rows)
        if not self.remembers:
            return self.decide(rows, explore, epsilon)
        lanes = rows["lane"]
        memory = {"step": self._step, "state": self._state, **self._history}
        if np.array_equal(
            lanes, np.arange(len(self._step))
        ):  # Every lane acts, so the memory stays in place.
            self.reset(rows["step"] == 0)
            return self.decide(rows, explore, epsilon)
        if (more := lanes.max() + 1 - len(self._step)) > 0:
            memory = {
                name: np.pad(values, [(0, more), *[(0, 0)] * (values.ndim - 1)])
                for name, values in memory.items()
            }
        self._recall(select(memory, lanes))
        self.reset(rows["step"] == 0)
        decision = self.decide(rows, explore, epsilon)
        for name, values in {"step": self._step, "state": self._state, **self._history}.items():
            memory[name][lanes] = values
        self._recall(memory)
        return decision

    def correct(self, lane: int, action: np.ndarray) -> None:
        """Remember that this was done, in the policy's form, in place of the lane's last decision."""
        if "action" in self._history:
            self._history["action"][lane, -1] = action

    def memory(self) -> Columns:
        """The inputs as they stand after the last decision, and the state."""
        return self._views.evaluate(self._past, self._step) | {"state": self._state}

    def _set_noise_lanes(self, rows: Columns) -> None:
        if isinstance(self._noise, LastingNoise):
            self._noise.lanes = rows["lane"]

    def _check_discrete(self, rows: Columns) -> None:
        """All values outside a discrete space would look alike to the network, since none has an input."""
        for name, (low, high) in self._discrete_bounds.items():
            values = rows[name].reshape(-1, len(low))
            outside = (values < low) | (values > high)
            if "terminated" in rows:  # Nothing is learnt from the observation that ends an episode.
                outside[rows["terminated"]] = False
            if outside.any():
                row, element = np.argwhere(outside)[0]
                raise ValueError(
                    f"{name} holds {values[row, element]}, and its space has only {low[element]:.0f} to "
                    f"{high[element]:.0f}: mend the observation, or widen the observation_space"
                )

    def _explore(self, action: np.ndarray, inputs: Columns, epsilon: float | np.ndarray) -> None:
        """Put a random choice in place of each of the policy's, with the chance `epsilon`."""
        if not self.policy.explores_by_part:
            if np.count_nonzero(is_random := self._rng.random(len(action)) < epsilon):
                np.copyto(action.T, self.policy.random_action(inputs, self._rng).T, where=is_random)
            return
        factors = self.spec.factors
        is_random = self._rng.random((len(action), len(factors))) < np.reshape(epsilon, (-1, 1))
        random = choices_in(self.policy.random_action(inputs, self._rng), factors)
        action[:] = np.where(is_random, random, choices_in(action, factors)) @ strides(factors)

    def _overrule(self, action: np.ndarray, rows: Columns, inputs: Columns, state: np.ndarray) -> None:
        """A worker's agent puts other actions in place of some that explore."""

    def _make_legal(self, action: np.ndarray, inputs: Columns, explore: bool) -> None:
        if (forbidden := is_forbidden(inputs[ACTION_MASK], self.spec.factors, action)).any():
            warnings.warn(
                f"the policy {type(self.policy).__name__} chooses actions that the action mask forbids, so "
                f'random legal ones take their place. Apply obs["{ACTION_MASK}"] in its decide and its loss',
                stacklevel=1,
            )
            rng = self._rng if explore else np.random.default_rng(0)  # Greedy play stays repeatable.
            action[forbidden] = self.policy.random_action(inputs, rng)[forbidden]

    def _inputs(self, rows: Columns) -> Columns:
        for name in self._history:
            if name != "action":
                self._remember(name, rows[name])
        if self.remembers or self.spec.picks:
            return self._views.evaluate(self._past, self._step)
        return {
            name: rows[name].copy() for name in self._history
        }  # Without views, the inputs are the leaves.

    def _recall(self, memory: Columns) -> None:
        self._step = memory.pop("step")
        self._state = memory.pop("state")
        self._history = memory

    def _allocate(self, count: int) -> None:
        self._step = np.zeros(count, np.int32)
        self._state = np.zeros((count, self.policy.state_size), np.float32)
        self._history = {
            name: self._views.zeros(count, name, depth) for name, depth in self._views.depths.items()
        }

    def _remember(self, name: str, values: np.ndarray) -> None:
        history = self._history[name]
        if history.shape[1] > 1:
            history[:, :-1] = history[:, 1:]
        history[:, -1] = values

    def _past(self, name: str, rows: int) -> np.ndarray:
        return self._history[name][:, -rows:].copy()

    def _is_single(self, rows: Columns) -> bool:
        first = next(iter(self.spec.observed))
        extra = rows[first].ndim - len(self.spec.leaves[first].shape)
        batch = rows[first].shape[:1] if extra == 1 else ()
        for name, leaf in self.spec.observed.items():
            if rows[name].shape != batch + leaf.shape:
                batched = str(("N", *leaf.shape)).replace("'", "")
                raise ValueError(
                    f"{name} has shape {rows[name].shape}; expected {leaf.shape}, or {batched} for a batch"
                )
        return not batch

    def _reward(self, reward: Any, count: int) -> np.ndarray:
        started = self._step > 0 if len(self._step) == count else np.zeros(count, bool)
        if reward is None and started.any() and not self._warned:
            self._warned = True
            warnings.warn(
                "this agent's views read rewards, and act() got none: they count as zero", stacklevel=3
            )
        # No reward comes with an episode's first observation, whatever the caller has left over.
        return np.where(started, 0.0 if reward is None else np.ravel(reward), 0.0)
