"""The past versions that a run keeps, how often each is drawn, and the learner's rating against them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from replay_service.messages import Weights

MOST_BYTES = 256 * 2**20

_REMEMBERED_GAMES = 200  # A score against one version is about the mean of so many.
_LEAST_WEIGHT = 0.01  # Even a version that always loses is met now and then.
_RATING_STEP = 1.0  # Elo's K. It is small, since games are many.


class PastVersion(NamedTuple):
    number: int
    weights: Mapping[str, Weights]


class Result(NamedTuple):
    """Of one game against a past version. The learner's `score` is from 0 for a loss to 1 for a win."""

    version: int
    score: float


@dataclass
class Member:
    """`rating` was the learner's when the version was taken. `score` is the learner's against it, lately."""

    version: PastVersion
    rating: float
    score: float = 0.5


class Pool:
    """At most `size` versions.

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
        """Those that are beaten most easily go, but never the newest."""
        while len(self.members) > self._size:
            *older, _ = self.members.values()
            del self.members[max(older, key=lambda member: member.score).version.number]
