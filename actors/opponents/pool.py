"""The past versions that a run keeps, how often each is drawn, and the learner's rating against them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from replay_service.messages import Weights

MOST_BYTES = 256 * 2**20

_REMEMBERED_GAMES = 200  # The score against a version is a running mean over about this many games.
_LEAST_WEIGHT = 0.01  # Even a version that always loses is met now and then.
_RATING_STEP = 1.0  # Elo's K. It is small, since games are many.


class PastVersion(NamedTuple):
    number: int
    weights: Mapping[str, Weights]


class Result(NamedTuple):
    """How a game against a past version ended. The learner's `score` is 0 for a loss and 1 for a win."""

    version: int
    score: float


@dataclass
class Member:
    """A version, the learner's rating when it was taken, and the learner's recent score against it."""

    version: PastVersion
    rating: float
    score: float = 0.5


class Pool:
    """Keeps at most `size` past versions.

    Attributes:
        members: by number, oldest first.
        rating: the learner's, on Elo's scale. The first version has 0.
    """

    def __init__(self, size: int, members: Iterable[Member] = (), rating: float = 0.0) -> None:
        self.members = {member.version.number: member for member in members}
        self.rating = rating
        self._size = size
        self._trim()

    def add(self, weights: Mapping[str, Weights]) -> None:
        number = max(self.members, default=0) + 1
        self.members[number] = Member(PastVersion(number, weights), self.rating)
        self._trim()

    def count(self, results: Iterable[Result]) -> None:
        for number, score in results:
            if (member := self.members.get(number)) is not None:
                expected = 1 / (1 + 10 ** ((member.rating - self.rating) / 400))
                self.rating += _RATING_STEP * (score - expected)
                member.score += (score - member.score) / _REMEMBERED_GAMES

    def chances(self) -> dict[int, float]:
        """A version that wins more is drawn more, as in AlphaStar (Vinyals et al., 2019)."""
        weights = {
            number: max((1 - member.score) ** 2, _LEAST_WEIGHT) for number, member in self.members.items()
        }
        total = sum(weights.values())
        return {number: weight / total for number, weight in weights.items()}

    def _trim(self) -> None:
        """Drop the versions that the learner beats most easily, but never the newest."""
        while len(self.members) > self._size:
            *older, _ = self.members.values()
            del self.members[max(older, key=lambda member: member.score).version.number]
