"""What a game's stepper needs to know of opponents. A seat is an agent that some player takes."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from actors.envs.reading.info_values import Values
from replay_service.data.spec import Columns, Spec


class Opponent(Protocol):
    """A player whose steps are not recorded."""

    spec: Spec

    def actions(self, rows: Columns) -> Any:
        """The environment's actions for a batch of rows."""


class Lineup(NamedTuple):
    """Who plays one game. Each agent that is not among `opponents` is played by its policy.

    Attributes:
        version: the number of the past version that plays, if one does.
    """

    opponents: Mapping[str, Opponent] = {}
    version: int | None = None


class Matchmaker(Protocol):
    """Chooses the lineup of each new game.

    Attributes:
        random_opening: the first steps of each game, in which everyone moves at random.
        first_game: how many games count as played before a seeded reset. Seats rotate on from there.
    """

    random_opening: int
    first_game: int
    rng: np.random.Generator

    def reset(self, seed: int) -> None: ...

    def lineup(self, env: int) -> Lineup: ...

    def judge(self, lineup: Lineup, returns: Mapping[str, float]) -> Values:
        """From each seat's return in a finished game: whether the learners won, drew or lost."""
