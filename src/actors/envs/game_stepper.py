"""PettingZoo environments as a source of checked rows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actors.envs.games import AgentStep, Game
from actors.envs.goals import Goals, NoGoals
from actors.envs.info_values import Values, as_columns, mean_values, read_values
from actors.envs.methods import method_of
from actors.envs.policy_mapping import policy_of_newcomer
from actors.envs.seats import Deal, Dealer, Opponent
from actors.envs.spaces import describe, one_number, random_action
from actors.envs.stepper import Arrival, Reading
from replay_service.data.roster import Roster
from replay_service.data.rows import BUFFER_EPISODE, BUFFER_STEP, LABELS, POLICY_EPISODE, POLICY_STEP
from replay_service.data.spec import Columns, Spec, not_finite

_LABELS = (
    "reward",
    "terminated",
    "truncated",
    "step",
    "tick",
    "episode",
    "env",
    "lane",
    "agent",
    "counted_as",
)
_RECORD = np.dtype([(name, LABELS.get(name, np.float64)) for name in _LABELS])
_ENV = _LABELS.index("env")
_MOST_MOVES = 10_000  # That opponents may make in a row.

_Moves = dict[int, dict[Any, Any]]  # By environment and agent.
_Row = tuple[Columns, tuple[Any, ...], Any]  # The observation, the labels, and the agent's own id.


@dataclass
class _Life:
    player: str | Opponent  # A policy, by its name, or else an opponent.
    spec: Spec
    place: int
    lane: int
    obs: Columns = field(default_factory=dict)
    step: int = -1


@dataclass
class _Episode:
    id: int
    deal: Deal
    tick: int = 0
    lives: dict[Any, _Life] = field(default_factory=dict)
    returns: dict[str, float] = field(default_factory=dict)
    values: dict[Any, Values] = field(default_factory=dict)  # From each agent's last `info`.
    policies: set[str] = field(default_factory=set)  # Those that have acted.
    waits_for_policy: bool = False


class GameStepper:
    """Rows follow each agent's own clock. One that returns starts a new life, in the same episode.

    Opponents move within a step, until each game waits for a policy again. So their rows never leave.
    """

    is_closed = False
    spaces: Any = None

    def __init__(
        self, games: Sequence[Game], roster: Roster, reading: Reading, dealer: Dealer | None = None
    ) -> None:
        self.dealer = dealer
        self._games = games
        self._info_keys = reading.info_keys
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
        self._episodes: dict[int, _Episode] = {}
        self._acting: dict[str, list[_Row]] = {}
        self._final: dict[str, list[_Row]] = {}
        self._opposing: dict[Opponent, list[_Row]] = {}  # The rows that opponents have yet to act on.
        self._ended: list[tuple[int, _Episode]] = []

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def reset(self, seed: int | None) -> Arrival:
        self._clear()
        self._opposing = defaultdict(list)
        if self.dealer and seed is not None:
            self.dealer.reset(seed)
        for env in range(self.count):
            self._start(env, None if seed is None else seed + env)
        self._let_opponents_move(None)
        return self._arrival(np.zeros(self.count, np.int64))

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        moves: _Moves = {env: {} for env in range(self.count)}
        for policy, rows in self._acting.items():
            self._add_moves(moves, self.roster.specs[policy], rows, actions[policy])
        acted = np.array([len(of_game) for of_game in moves.values()])
        self._clear()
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
        for game in self._games:
            game.env.close()

    def _clear(self) -> None:
        self._acting = defaultdict(list)
        self._final = defaultdict(list)
        self._ended = []

    def _start(self, env: int, seed: int | None) -> None:
        self._episodes[env] = _Episode(self.next_episode, self.dealer.deal(env) if self.dealer else Deal())
        self.next_episode = self.next_episode + 1
        if not self._take(env, self._games[env].reset(seed)):
            raise ValueError(f"environment {env} has no agent to act after reset")

    def _add_moves(self, moves: _Moves, spec: Spec, rows: list[_Row], actions: Any) -> None:
        for index, (obs, labels, agent) in enumerate(rows):
            env = labels[_ENV]
            moves[env][agent] = spec.action_at(actions, index)
            if self.dealer and self._episodes[env].tick < self.dealer.random_opening:
                moves[env][agent] = spec.action_at(
                    spec.nest_action(random_action(spec, obs, self.dealer.rng)), 0
                )

    def _play(self, moves: _Moves, max_steps: int | None) -> None:
        """Step the games that are in `moves`, with their opponents' moves added."""
        for opponent, rows in list(self._opposing.items()):
            if due := [row for row in rows if row[1][_ENV] in moves]:
                self._add_moves(moves, opponent.spec, due, opponent.actions(_stacked(due)))
            del self._opposing[opponent]
            if waiting := [row for row in rows if row[1][_ENV] not in moves]:
                self._opposing[opponent] = waiting
        for env, of_game in moves.items():
            episode = self._episodes[env]
            episode.tick += 1
            is_last = episode.tick >= (max_steps or math.inf)
            if not self._take(env, self._games[env].step(of_game, last=is_last)):
                if episode.policies:  # Otherwise it ended before a learner's first turn, and does not count.
                    self._ended.append((env, episode))
                self._start(env, None)

    def _let_opponents_move(self, max_steps: int | None) -> None:
        for _ in range(_MOST_MOVES):
            if not (envs := [env for env, episode in self._episodes.items() if not episode.waits_for_policy]):
                return
            self._play({env: {} for env in envs}, max_steps)
        raise ValueError(
            f"in environment {envs[0]}, no learning agent has had a turn for {_MOST_MOVES:,} moves"
        )

    def _take(self, env: int, observations: Iterable[AgentStep]) -> bool:
        """Make rows of what agents see, and say whether any of them goes on."""
        episode = self._episodes[env]
        acting = set[str]()
        goes_on = False
        for agent_step in observations:
            agent, obs, info, reward, terminated, truncated = agent_step
            ends = terminated or truncated
            life = episode.lives.get(agent)
            try:
                reward = float(one_number(reward))
                if not math.isfinite(reward):
                    raise ValueError(f"reward is {reward}")
                if life is None and not ends:
                    life = episode.lives[agent] = self._new_life(env, agent)
                if life is not None and (obs is not None or not ends):  # One that leaves may see nothing new.
                    life.obs = agent_step.columns(life.spec)
            except ValueError as error:
                raise ValueError(f"{error} {_where(agent, env, episode.tick)}") from None
            if ends and (life is not None or info):
                episode.values[agent] = read_values(info, self._info_keys)
            if life is not None or reward:
                episode.returns[str(agent)] = episode.returns.get(str(agent), 0.0) + reward
            if life is None:  # It joined already finished, and has no step.
                continue
            life.step = life.step + 1
            player = life.player
            counted_as = 0
            goes_on |= not ends
            if ends:
                del episode.lives[agent]
            elif isinstance(player, str):
                counted_as = POLICY_STEP * (player not in acting) + BUFFER_STEP * (not acting)
                counted_as += POLICY_EPISODE * (player not in episode.policies)
                counted_as += BUFFER_EPISODE * (not episode.policies)
                acting.add(player)
                episode.policies.add(player)
            flags = (reward if life.step else 0.0, terminated, truncated and not terminated)
            labels = (*flags, life.step, episode.tick, episode.id, env, life.lane, life.place, counted_as)
            if isinstance(player, str):
                (self._final if ends else self._acting)[player].append((life.obs, labels, agent))
            elif not ends:
                self._opposing[player].append((life.obs, labels, agent))
        episode.waits_for_policy = bool(acting)
        return goes_on

    def _new_life(self, env: int, agent: Any) -> _Life:
        episode = self._episodes[env]
        player: str | Opponent
        if str(agent) in episode.deal.opponents:
            player = episode.deal.opponents[str(agent)]
            place = 0
        elif str(agent) in self._known:
            player, place = self._known[str(agent)]
        elif self.dealer:
            raise ValueError(
                "a game with opponents must list every agent in possible_agents, and there is no entry"
            )
        else:
            player = policy_of_newcomer(self.roster, str(agent), describe(*self._games[env].spaces(agent)))
            place = len(self.roster.agents[player])
        taken = {life.lane for life in episode.lives.values() if life.player == player}
        lane = next(n for n in itertools.count(env, self.count) if n not in taken)
        return _Life(
            player, self.roster.specs[player] if isinstance(player, str) else player.spec, place, lane
        )

    def _arrival(self, acted: np.ndarray) -> Arrival:
        final, acting = (
            {policy: _stacked(rows) for policy, rows in part.items()} for part in (self._final, self._acting)
        )
        if not self._ended:
            return Arrival(final, acting, acted, None)
        envs, episodes = zip(*self._ended, strict=True)
        returns = [_of_learners(episode, episode.returns) for episode in episodes]
        found = {
            "returns": [math.fsum(by_agent.values()) / len(by_agent) for by_agent in returns],
            "agent_returns": [
                [by_agent.get(name, np.nan) for name in self.roster.names] for by_agent in returns
            ],
            "lengths": [episode.tick for episode in episodes],
            "envs": envs,
            "episodes": [episode.id for episode in episodes],
        }
        columns = {name: np.array(values) for name, values in found.items()}
        columns |= as_columns([self._values(episode) for episode in episodes])
        return Arrival(final, acting, acted, columns)

    def _values(self, episode: _Episode) -> Values:
        values = mean_values(_of_learners(episode, episode.values).values())
        return values | self.dealer.judge(episode.deal, episode.returns) if self.dealer else values


def _of_learners(episode: _Episode, by_agent: Mapping[Any, Any]) -> dict[Any, Any]:
    return {agent: value for agent, value in by_agent.items() if str(agent) not in episode.deal.opponents}


def _stacked(rows: list[_Row]) -> Columns:
    observations, labels, agents = zip(*rows, strict=True)
    records = np.array(list(labels), _RECORD)
    columns = {name: np.concatenate([obs[name] for obs in observations]) for name in observations[0]}
    if bad := not_finite(columns):
        name, row, value = bad
        raise ValueError(
            f"{name} is {value} {_where(agents[row], records['env'][row], records['tick'][row])}"
        )
    return columns | {name: records[name].copy() for name in _LABELS}


def _where(agent: Any, env: int, tick: int) -> str:
    return f"for agent {agent!r} in environment {env} at step {tick} of its episode"
