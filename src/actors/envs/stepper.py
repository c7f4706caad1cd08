"""What the collector needs from environments, whoever made them."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from replay_service.data.roster import Roster
from replay_service.data.spec import Columns


class Arrival(NamedTuple):
    """What one step of every environment brought. Nothing in it shares memory with them.

    Attributes:
        final: by policy, the last rows of lives, which need no action.
        acting: by policy, the rows to act on. A policy with none is left out.
        acted: for each environment, how many agents' actions it took; zero if it only reset.
        ended: the episodes that finished, as the arrays of `CollectStats`, and their values from `info`.
    """

    final: dict[str, Columns]
    acting: dict[str, Columns]
    acted: np.ndarray
    ended: Columns | None


class Stepper(Protocol):
    """Steps `count` environments, and starts their next episodes as they end.

    Episode ids count up from `next_episode`.
    """

    count: int
    roster: Roster
    next_episode: int
    metadata: Mapping[str, Any]

    def reset(self, seed: int | None) -> Arrival: ...

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        """Take each policy's actions for its `acting` rows. An episode is truncated at `max_steps`."""

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        """Call a method of every environment. If they have none of that name, raise `ConfigError`."""

    def render(self) -> Any:
        """A picture of the first environment."""

    def close(self) -> None: ...


def first_episode(collector: int) -> int:
    """Episode ids are unique over collectors: each counts up from a start of its own."""
    return collector << 40
