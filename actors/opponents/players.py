"""The three kinds of opponent: chance, a function, and a trained policy."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from actors.agent import ActingPolicy, Agent
from actors.envs.reading.spaces import random_action
from actors.envs.stepping.seats import Opponent
from apex_plumbing.sections import ConfigError
from replay_service.data.spec import Columns, Spec, is_forbidden, select


class Player(Opponent, Protocol):
    def reset(self, seed: Sequence[int]) -> None: ...


class RandomPlayer:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self._rng = np.random.default_rng()

    def reset(self, seed: Sequence[int]) -> None:
        self._rng = np.random.default_rng(seed)

    def actions(self, rows: Columns) -> Any:
        return self.spec.nest_action(random_action(self.spec, rows, self._rng))


class FunctionPlayer:
    """Calls `function(observation)` for one move at a time. `name` is what an error calls it."""

    def __init__(self, name: str, function: Callable[[Any], Any], spec: Spec) -> None:
        self.spec = spec
        self._name = name
        self._function = function

    def reset(self, seed: Sequence[int]) -> None:
        """The global generators that a function may use are seeded with the environments."""

    def actions(self, rows: Columns) -> Any:
        moves = [self.move(select(rows, row)) for row in range(len(rows["step"]))]
        return self.spec.nest_action(np.stack(moves))

    def move(self, row: Columns) -> np.ndarray:
        try:
            given = self._function(self.spec.nest(row))
        except Exception as error:
            raise ConfigError(f"{self._name} failed: {error!r}") from error
        try:
            return _checked(self.spec, given, self.spec.legal(row))
        except (LookupError, TypeError, ValueError) as error:
            raise ConfigError(f"{self._name} made the illegal move {given!r:.80}: {error}") from None


class PolicyPlayer:
    """Plays by a trained policy, with a memory of its own for each game.

    Attributes:
        epsilons: each environment's chance of a random action. With None, it plays greedily.
    """

    def __init__(self, policy: ActingPolicy) -> None:
        self.spec = policy.views.spec
        self.epsilons: np.ndarray | None = None
        self._agent = Agent(policy)

    def reset(self, seed: Sequence[int]) -> None:
        self._agent = Agent(self._agent.policy, seed)

    def actions(self, rows: Columns) -> Any:
        if self.epsilons is None:
            return self._agent.decide_in_lanes(rows, False, 0.0).env_action
        return self._agent.decide_in_lanes(rows, True, self.epsilons[rows["env"]]).env_action


def _checked(spec: Spec, given: Any, mask: np.ndarray | None) -> np.ndarray:
    leaf = spec.action
    low, high = leaf.bounds()
    values = np.ravel(spec.flatten_action(given))
    is_whole = np.dtype(leaf.dtype).kind != "f"
    fits = values.dtype.kind in "biuf" and values.size == leaf.size
    if fits and not is_whole:  # A bound of 0.7 is a little less than that in float32.
        values = values.astype(leaf.dtype)
    if not (fits and ((low <= values) & (values <= high)).all()) or (is_whole and (values % 1).any()):
        raise ValueError(f"an action is {leaf.in_words(with_bounds=True)}")
    if leaf.kind == "discrete" and mask is not None:
        index = np.ravel_multi_index((values - low).astype(np.int64)[:, None], leaf.choices())
        if is_forbidden(mask[None], spec.factors, np.asarray(index))[0]:
            raise ValueError("the action mask forbids it")
    return values.astype(leaf.dtype).reshape(leaf.shape)
