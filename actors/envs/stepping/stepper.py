"""What the collector needs from environments, whoever made them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode

from actors.envs.reading.goals import Goals
from actors.envs.reading.spaces import NO_RULES, LeafRules
from actors.envs.stepping.seats import Matchmaker
from replay_service.data.roster import Roster
from replay_service.data.spec import Columns


class Arrival(NamedTuple):
    """What one step of the environments brought. Nothing in it shares memory with them.

    An environment that is still busy in a thread has no rows here, and counts as not having `acted`.

    Attributes:
        final: by policy, the last rows of the agents that have finished. They need no action.
        acting: by policy, the rows to act on. A policy with none is left out.
        acted: for each environment, how many of the policies' actions it took; zero if it only reset.
        ended: the episodes that finished, as the arrays of `CollectStats`, and their values from `info`.
    """

    final: dict[str, Columns]
    acting: dict[str, Columns]
    acted: np.ndarray
    ended: Columns | None


class Reading(NamedTuple):
    """How a stepper reads its environments. Most of these are keys of the `env` section.

    Attributes:
        autoreset_mode: the mode that an earlier instance showed, if the vector environment declares none.
        cost_keys: those of `constraints`.
        cooperative: `agents.cooperative`.
    """

    id: str = ""
    info_keys: Sequence[str] = ()
    leave_out: Sequence[str] = ()
    action_masks: bool = False
    true_scores: bool = False
    autoreset_mode: AutoresetMode | None = None
    leaves: LeafRules = NO_RULES
    cost_keys: Sequence[str] = ()
    cooperative: bool = False


class Stepper(Protocol):
    """Steps `count` environments, and starts their next episodes as they end.

    Episode ids count up from `next_episode`. `roster` is complete after the first reset.
    A stepper that `is_closed` has lost its environments and their episodes. A reset opens it again.
    `spaces` are one environment's observation and action spaces, or None for a game.
    """

    count: int
    roster: Roster
    next_episode: int
    metadata: Mapping[str, Any]
    spaces: tuple[Space[Any], Space[Any]] | None
    is_closed: bool
    matchmaker: Matchmaker | None  # In a game with opponents.

    def in_use(self) -> AbstractContextManager[None]:
        """Enter this around a series of steps, so that the environments' globals are swapped only once."""

    def scannable(self) -> Any:
        """The `JaxStepper` behind it, whose environments a compiled program can step too; or None."""

    def reset(self, seed: int | None) -> Arrival: ...

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        """Take each policy's actions for its `acting` rows. An episode is truncated at `max_steps`."""

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Call a method of every environment. If they have none of that name, raise `ConfigError`."""

    def goals(self) -> Goals:
        """Raise `CannotRelabel` unless they are goal environments."""

    def render(self) -> Any:
        """A picture of the first environment."""

    def close(self) -> None: ...


def first_episode(collector: int) -> int:
    """Episode ids are unique over collectors: each counts up from a start of its own."""
    return collector << 40
