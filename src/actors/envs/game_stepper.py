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
from actors.envs.spaces import describe, one_number
from actors.envs.stepper import Arrival, Reading
from replay_service.data.roster import Roster
from replay_service.data.rows import BUFFER_EPISODE, BUFFER_STEP, LABELS, POLICY_EPISODE, POLICY_STEP
from replay_service.data.spec import Columns, not_finite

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

_Row = tuple[Columns, tuple[Any, ...], Any]  # The observation, the labels, and the agent's own id.


@dataclass
class _Life:
    policy: str
    place: int
    lane: int
    obs: Columns = field(default_factory=dict)
    step: int = -1


@dataclass
class _Episode:
    id: int
    tick: int = 0
    lives: dict[Any, _Life] = field(default_factory=dict)
    returns: dict[str, float] = field(default_factory=dict)
    values: dict[Any, Values] = field(default_factory=dict)  # From each agent's last `info`.
    policies: set[str] = field(default_factory=set)  # Those that have acted.


class GameStepper:
    """Rows follow each agent's own clock. One that returns starts a new life, in the same episode."""

    is_closed = False
    spaces: Any = None

    def __init__(self, games: Sequence[Game], roster: Roster, reading: Reading) -> None:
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

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def reset(self, seed: int | None) -> Arrival:
        self._acting = defaultdict(list)
        self._final = defaultdict(list)
        for env in range(self.count):
            self._start(env, None if seed is None else seed + env)
        return self._arrival(np.zeros(self.count, np.int64), [])

    def step(self, actions: Mapping[str, Any], max_steps: int | None = None) -> Arrival:
        moves: list[dict[Any, Any]] = [{} for _ in self._games]
        for policy, rows in self._acting.items():
            spec = self.roster.specs[policy]
            for index, (_, labels, agent) in enumerate(rows):
                moves[labels[_LABELS.index("env")]][agent] = spec.action_at(actions[policy], index)
        self._acting = defaultdict(list)
        self._final = defaultdict(list)
        ended = []
        for env, game in enumerate(self._games):
            episode = self._episodes[env]
            episode.tick += 1
            if not self._take(env, game.step(moves[env], last=episode.tick >= (max_steps or math.inf))):
                ended.append((env, episode))
                self._start(env, None)
        return self._arrival(np.array([len(actions) for actions in moves]), ended)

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

    def _start(self, env: int, seed: int | None) -> None:
        self._episodes[env] = _Episode(self.next_episode)
        self.next_episode = self.next_episode + 1
        if not self._take(env, self._games[env].reset(seed)):
            raise ValueError(f"environment {env} has no agent to act after reset")

    def _take(self, env: int, observations: Iterable[AgentStep]) -> bool:
        """Make rows of what agents see, and say whether any of them goes on."""
        episode = self._episodes[env]
        acting = set[str]()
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
                    life.obs = agent_step.columns(self.roster.specs[life.policy])
            except ValueError as error:
                raise ValueError(f"{error} {_where(agent, env, episode.tick)}") from None
            if ends and (life is not None or info):
                episode.values[agent] = read_values(info, self._info_keys)
            if life is not None or reward:
                episode.returns[str(agent)] = episode.returns.get(str(agent), 0.0) + reward
            if life is None:  # It joined already finished, and has no step.
                continue
            life.step = life.step + 1
            counted_as = 0
            if ends:
                del episode.lives[agent]
            else:
                counted_as = POLICY_STEP * (life.policy not in acting) + BUFFER_STEP * (not acting)
                counted_as += POLICY_EPISODE * (life.policy not in episode.policies)
                counted_as += BUFFER_EPISODE * (not episode.policies)
                acting.add(life.policy)
                episode.policies.add(life.policy)
            flags = (reward if life.step else 0.0, terminated, truncated and not terminated)
            labels = (*flags, life.step, episode.tick, episode.id, env, life.lane, life.place, counted_as)
            (self._final if ends else self._acting)[life.policy].append((life.obs, labels, agent))
        return bool(acting)

    def _new_life(self, env: int, agent: Any) -> _Life:
        if str(agent) in self._known:
            policy, place = self._known[str(agent)]
        else:
            policy = policy_of_newcomer(self.roster, str(agent), describe(*self._games[env].spaces(agent)))
            place = len(self.roster.agents[policy])
        taken = {life.lane for life in self._episodes[env].lives.values() if life.policy == policy}
        return _Life(policy, place, next(n for n in itertools.count(env, self.count) if n not in taken))

    def _arrival(self, acted: np.ndarray, ended: list[tuple[int, _Episode]]) -> Arrival:
        final, acting = (
            {policy: _stacked(rows) for policy, rows in part.items()} for part in (self._final, self._acting)
        )
        if not ended:
            return Arrival(final, acting, acted, None)
        envs, episodes = zip(*ended, strict=True)
        found = {
            "returns": [math.fsum(episode.returns.values()) / len(episode.returns) for episode in episodes],
            "agent_returns": [
                [episode.returns.get(name, np.nan) for name in self.roster.names] for episode in episodes
            ],
            "lengths": [episode.tick for episode in episodes],
            "envs": envs,
            "episodes": [episode.id for episode in episodes],
        }
        columns = {name: np.array(values) for name, values in found.items()}
        columns |= as_columns([mean_values(episode.values.values()) for episode in episodes])
        return Arrival(final, acting, acted, columns)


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
