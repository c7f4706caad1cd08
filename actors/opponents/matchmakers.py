"""Who sits where in each game: in training, and in an evaluation against one opponent."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

import numpy as np

from actors.agent import TrainedPolicy
from actors.envs.reading.info_values import OUTCOME_KEYS, Values
from actors.envs.stepping.seats import Lineup, Opponent
from actors.opponents.players import Player, PolicyPlayer
from actors.opponents.pool import PastVersion, Result
from actors.opponents.teams import Team
from replay_service.data.roster import Roster

# For each seat, a function that makes its player. Seats with the same function share one player.
PlayerMakers = Mapping[str, Callable[[], Player]]

_STREAM = 2**31  # Picks a random stream of the seed that no policy uses.
_GAMES_IN_A_ROW = 4  # The games in a row that one past version plays, for each environment.


class FixedMatchmaker:
    """Every game has the same opponents."""

    random_opening = 0
    first_game = 0

    def __init__(self, teams: Sequence[Team], fixed: PlayerMakers) -> None:
        self.rng = np.random.default_rng()
        self._teams = teams
        self._players: list[Player] = []
        self._fixed = self._made(fixed)

    def reset(self, seed: int) -> None:
        self.rng = np.random.default_rng([seed, _STREAM])
        for place, player in enumerate(self._players, 1):
            player.reset([seed, _STREAM, place])

    def lineup(self, env: int) -> Lineup:
        return Lineup(self._fixed)

    def judge(self, lineup: Lineup, returns: Mapping[str, float]) -> Values:
        """Compare the best team that has a learner in it with the best team that has none."""
        ours, theirs = self._sides(lineup, returns)
        if not theirs:
            return {}
        score = _score(ours, max(theirs.values()))
        return {key: float(score == value) for key, value in zip(OUTCOME_KEYS, (1, 0.5, 0), strict=True)}

    def _sides(self, lineup: Lineup, returns: Mapping[str, float]) -> tuple[float, dict[Team, float]]:
        """The mean return of the learners' best team, and that of each other team that took part."""
        means = {
            team: fmean(members)
            for team in self._teams
            if (members := [returns[agent] for agent in team if agent in returns])
        }
        theirs = {team: mean for team, mean in means.items() if set(team) <= lineup.opponents.keys()}
        return max(mean for team, mean in means.items() if team not in theirs), theirs

    def _made(self, makers: PlayerMakers) -> dict[str, Opponent]:
        players = {maker: maker() for maker in dict.fromkeys(makers.values())}
        self._players += players.values()
        return {seat: players[maker] for seat, maker in makers.items()}

    def _against(self, team: Team, others: Mapping[str, Opponent]) -> dict[str, Opponent]:
        """The opponents of a game in which `team` learns. A fixed seat in that team keeps its player."""
        return self._fixed | {seat: player for seat, player in others.items() if seat not in team}


class RotatingMatchmaker(FixedMatchmaker):
    """The learners take each of the `learning` teams in turn, and `rivals` all the other seats."""

    def __init__(
        self,
        teams: Sequence[Team],
        fixed: PlayerMakers,
        learning: Sequence[Team],
        rivals: PlayerMakers,
        random_opening: int,
    ) -> None:
        super().__init__(teams, fixed)
        self._learning_teams = learning
        self.random_opening = random_opening
        self._rivals = self._made(rivals)
        self._games = Counter[int]()  # The games that each environment has started.

    def reset(self, seed: int) -> None:
        super().reset(seed)
        self._games.clear()

    def lineup(self, env: int) -> Lineup:
        game = self.first_game + env + self._games[env]
        team = self._learning_teams[game % len(self._learning_teams)]
        self._games[env] += 1
        return Lineup(self._against(team, self._rivals))


class PastMatchmaker(FixedMatchmaker):
    """In a `share` of the games, one team learns, and a past version plays the other learners' seats.

    One version gets many games in a row. So few versions play at a time, and their batches are large.
    """

    def __init__(
        self,
        teams: Sequence[Team],
        fixed: PlayerMakers,
        share: float,
        roster: Roster,
        policies: Callable[[], Mapping[str, TrainedPolicy]],
    ) -> None:
        super().__init__(teams, fixed)
        self._learning_teams = [team for team in teams if not set(team) <= fixed.keys()]
        self._share = share
        self._roster = roster
        self._policies = policies
        self._versions: dict[int, dict[str, PolicyPlayer]] = {}
        self._chances: Mapping[int, float] = {}
        self._envs = 1
        self._current = 0
        self._games_left = 0
        self._results: list[Result] = []

    def update(self, chances: Mapping[int, float], new: Sequence[PastVersion], epsilons: np.ndarray) -> None:
        """Past versions explore as the learner does in the same game, so that a result is fair to both."""
        self._versions |= {version.number: self._seated(version) for version in new}
        self._versions = {number: self._versions[number] for number in chances}
        self._chances = chances
        self._envs = len(epsilons)
        for seats in self._versions.values():
            for player in seats.values():
                player.epsilons = epsilons

    def take_results(self) -> tuple[Result, ...]:
        results = tuple(self._results)
        self._results = []
        return results

    def lineup(self, env: int) -> Lineup:
        if not self._versions or self.rng.random() >= self._share:
            return super().lineup(env)
        if not self._games_left or self._current not in self._versions:
            self._current = int(self.rng.choice(list(self._chances), p=list(self._chances.values())))
            self._games_left = _GAMES_IN_A_ROW * self._envs
        self._games_left -= 1
        team = self._learning_teams[self.rng.integers(len(self._learning_teams))]
        return Lineup(self._against(team, self._versions[self._current]), self._current)

    def judge(self, lineup: Lineup, returns: Mapping[str, float]) -> Values:
        """The rating compares with each opposing team by itself, so that equal players always score 0.5."""
        if lineup.version is not None:
            ours, theirs = self._sides(lineup, returns)
            scores = [_score(ours, mean) for team, mean in theirs.items() if team in self._learning_teams]
            if scores:
                self._results.append(Result(lineup.version, fmean(scores)))
        return super().judge(lineup, returns)

    def _seated(self, version: PastVersion) -> dict[str, PolicyPlayer]:
        seats: dict[str, PolicyPlayer] = {}
        for name, policy in self._policies().items():
            policy.load(version.weights[name])
            player = PolicyPlayer(policy)
            player.reset(self.rng.integers(2**31, size=2).tolist())
            seats |= dict.fromkeys(self._roster.agents[name], player)
        return seats


def _score(ours: float, theirs: float) -> float:
    return 0.5 if math.isclose(ours, theirs, abs_tol=1e-9) else float(ours > theirs)
