"""PettingZoo environments as a source of checked rows."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from actors.envs.games.game_episode import GameEpisode, Life
from actors.envs.games.game_rows import NewRows, Row, stacked
from actors.envs.games.games import AgentStep, Game
from actors.envs.games.policy_mapping import policy_of_newcomer
from actors.envs.games.team_rows import share
from actors.envs.reading.costs import episode_columns
from actors.envs.reading.goals import Goals, NoGoals
from actors.envs.reading.info_values import Values, as_columns, mean_values
from actors.envs.reading.methods import method_of
from actors.envs.reading.spaces import random_action
from actors.envs.stepping.seats import Lineup, Matchmaker, Opponent
from actors.envs.stepping.stepper import Arrival, Reading
from actors.envs.stepping.threads import EnvThreads, Threading
from replay_service.data.roster import Roster
from replay_service.data.spec import Columns, Spec

_MOST_MOVES = 10_000  # The most moves that opponents may make in a row.
_NO_OPPONENTS = Lineup()

_Moves = dict[int, dict[Any, Any]]  # Actions, by environment and agent.


class GameStepper:
    """Opponents move within `step`, until each game waits for a policy again. Their rows are not returned.

    A game may end before a learner's first turn. One step, or a reset, can then end several in a row.
    In threads, games keep in lockstep, since opponents decide for all of them at once.
    """

    is_closed = False
    spaces: Any = None

    def __init__(
        self,
        games: Sequence[Game],
        roster: Roster,
        reading: Reading,
        matchmaker: Matchmaker | None,
        threads: int,
    ) -> None:
        self.matchmaker = matchmaker
        self._threads = EnvThreads(Threading(threads))
        self._games = games
        self._reading = reading
        self._name = reading.id or str(games[0].env)
        self.roster = roster
        self.count = len(games)
        self.next_episode = 0
        self.metadata: Mapping[str, Any] = getattr(games[0].env, "metadata", {})
        self._known = {
            name: (policy, place)
            for policy, names in roster.agents.items()
            for place, name in enumerate(names)
        }
        self._episodes: dict[int, GameEpisode] = {}
        self._rows = NewRows()
        self._ended: list[GameEpisode] = []

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def scannable(self) -> None:
        return None

    def reset(self, seed: int | None) -> Arrival:
        self._rows = NewRows()
        self._ended = []
        if self.matchmaker and seed is not None:
            self.matchmaker.reset(seed)
        for env in range(self.count):
            self._start(env, None if seed is None else seed + env)
        for rows in self._threads.all_results().values():
            self._rows.extend(rows)
        self._let_opponents_move(None)
        return self._arrival(np.zeros(self.count, np.int64))

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        moves: _Moves = {env: {} for env in range(self.count)}
        for policy, rows in self._rows.acting.items():
            self._add_moves(moves, self.roster.specs[policy], rows, actions[policy])
        acted = np.array([len(of_game) for of_game in moves.values()])
        self._rows = NewRows(opposing=self._rows.opposing)
        self._ended = []
        self._play(moves, max_steps)
        self._let_opponents_move(max_steps)
        return self._arrival(acted)

    def call(self, method: str, /, *args: Any, **kwargs: Any) -> None:
        for game in self._games:
            method_of(game.env, method, self._name)(*args, **kwargs)

    def goals(self) -> Goals:
        raise NoGoals("it is a game, and hindsight takes only Gymnasium environments")

    def render(self) -> Any:
        return self._games[0].env.render()

    def close(self) -> None:
        for env in self._threads.close(self.count):
            self._games[env].env.close()

    def _start(self, env: int, seed: int | None) -> None:
        lineup = self.matchmaker.lineup(env) if self.matchmaker else _NO_OPPONENTS
        self._episodes[env] = GameEpisode(self.next_episode, env, lineup, self._new_life, self._reading)
        self.next_episode += 1
        self._threads.start(env, self._reset_game, seed)

    def _reset_game(self, env: int, seed: int | None) -> NewRows:
        rows, goes_on = self._rows_of(env, self._games[env].reset(seed))
        if not goes_on:
            raise ValueError(f"environment {env} has no agent to act after reset")
        return rows

    def _step_game(self, env: int, moves: dict[Any, Any], max_steps: int | None) -> tuple[NewRows, bool]:
        """Step one game. Return its new rows, and whether its episode goes on."""
        episode = self._episodes[env]
        episode.tick += 1
        is_last = episode.tick >= (max_steps or math.inf)
        return self._rows_of(env, self._games[env].step(moves, last=is_last))

    def _rows_of(self, env: int, agent_steps: Iterable[AgentStep]) -> tuple[NewRows, bool]:
        rows = NewRows()
        goes_on = self._episodes[env].take(agent_steps, rows)
        if self._reading.cooperative:
            share(rows, self.roster, self._games[env])
        return rows, goes_on

    def _play(self, moves: _Moves, max_steps: int | None) -> None:
        """Step the games that are in `moves`, with their opponents' moves added."""
        self._add_opponents_moves(moves)
        for env, of_game in moves.items():
            self._threads.start(env, self._step_game, of_game, max_steps)
        stepped = self._threads.all_results()
        for env, (_, goes_on) in stepped.items():
            if not goes_on:
                self._ended.append(self._episodes[env])
                self._start(env, None)
        started = self._threads.all_results()
        for env, (rows, _) in stepped.items():
            self._rows.extend(rows)
            if env in started:
                self._rows.extend(started[env])

    def _let_opponents_move(self, max_steps: int | None) -> None:
        for _ in range(_MOST_MOVES):
            if not (envs := [env for env, episode in self._episodes.items() if not episode.acting]):
                return
            self._play({env: {} for env in envs}, max_steps)
        raise ValueError(
            f"in environment {envs[0]}, no learning agent has had a turn for {_MOST_MOVES:,} moves"
        )

    def _add_opponents_moves(self, moves: _Moves) -> None:
        """Each opponent decides once, for all the games that are in `moves`."""
        opposing = self._rows.opposing
        for opponent in list(opposing):
            rows = opposing.pop(opponent)
            if moving := [row for row in rows if row.env in moves]:
                self._add_moves(moves, opponent.spec, moving, opponent.actions(stacked(moving)))
            if later := [row for row in rows if row.env not in moves]:
                opposing[opponent] = later

    def _add_moves(self, moves: _Moves, spec: Spec, rows: list[Row], actions: Any) -> None:
        matchmaker = self.matchmaker
        for index, (obs, _, env, agent) in enumerate(rows):
            if matchmaker and self._episodes[env].tick < matchmaker.random_opening:
                moves[env][agent] = spec.action_at(
                    spec.nest_action(random_action(spec, obs, matchmaker.rng)), 0
                )
            else:
                moves[env][agent] = spec.action_at(actions, index)

    def _new_life(self, episode: GameEpisode, agent: Any) -> Life:
        player, place = self._player_of(episode, agent)
        spec = self.roster.specs[player] if isinstance(player, str) else player.spec
        taken = {life.lane for life in episode.lives.values() if life.player == player}
        lane = next(n for n in itertools.count(episode.env, self.count) if n not in taken)
        return Life(player, spec, place, lane)

    def _player_of(self, episode: GameEpisode, agent: Any) -> tuple[str | Opponent, int]:
        """Who takes the agent's seat, and the agent's place among those of a policy."""
        if (name := str(agent)) in episode.lineup.opponents:
            return episode.lineup.opponents[name], 0
        if name in self._known:
            return self._known[name]
        if self.matchmaker:
            raise ValueError(
                "with opponents, every agent must be in the possible_agents of the game that trains, "
                "and there is no entry"
            )
        policy = policy_of_newcomer(self.roster, name, self._games[episode.env].spec(agent))
        return policy, len(self.roster.agents[policy])

    def _arrival(self, acted: np.ndarray) -> Arrival:
        final = {policy: stacked(rows) for policy, rows in self._rows.final.items()}
        acting = {policy: stacked(rows) for policy, rows in self._rows.acting.items()}
        return Arrival(final, acting, acted, self._results())

    def _results(self) -> Columns | None:
        """The finished episodes, for `Arrival.ended`. A game that no learner ever joined is left out."""
        episodes = [episode for episode in self._ended if episode.of_learners(episode.returns)]
        if not episodes:
            return None
        returns = [episode.of_learners(episode.returns) for episode in episodes]
        found = {
            "returns": [math.fsum(by_agent.values()) / len(by_agent) for by_agent in returns],
            "agent_returns": [
                [by_agent.get(name, np.nan) for name in self.roster.names] for by_agent in returns
            ],
            "lengths": [episode.tick for episode in episodes],
            "envs": [episode.env for episode in episodes],
            "episodes": [episode.id for episode in episodes],
        }
        columns = {name: np.array(values) for name, values in found.items()}
        if keys := self._reading.cost_keys:
            columns |= episode_columns(keys, np.array([episode.mean_costs() for episode in episodes]))
        return columns | as_columns([self._values(episode) for episode in episodes])

    def _values(self, episode: GameEpisode) -> Values:
        values = mean_values(episode.of_learners(episode.values).values())
        return values | self.matchmaker.judge(episode.lineup, episode.returns) if self.matchmaker else values
