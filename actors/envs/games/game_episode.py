"""One episode of a game: the agents that are in it, their rows, and their returns."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from actors.envs.games.game_rows import NewRows, Row, where
from actors.envs.games.games import AgentStep
from actors.envs.reading.costs import added, read_costs, step_columns
from actors.envs.reading.info_values import Values, read_values
from actors.envs.reading.spaces import one_number
from actors.envs.stepping.seats import Lineup, Opponent
from actors.envs.stepping.stepper import Reading
from replay_service.data.rows import BUFFER_EPISODE, BUFFER_STEP, POLICY_EPISODE, POLICY_STEP
from replay_service.data.spec import Columns, Spec


@dataclass
class Life:
    """One agent's unbroken stay in an episode. An agent that leaves and returns starts another.

    Attributes:
        player: a policy, by its name, or else an opponent.
        place: the agent's index among the agents of its policy.
        lane: the index of the stream that its rows join. No two of a player's present agents share one.
        step: the actions that it has taken.
    """

    player: str | Opponent
    spec: Spec
    place: int
    lane: int
    obs: Columns = field(default_factory=dict)
    step: int = -1


class GameEpisode:
    """Turns what the agents see into rows. Each agent counts its own steps.

    Attributes:
        tick: the steps that the environment has taken.
        returns: the return of each agent that has taken part, by its name.
        values: by agent, the numbers in its last `info`.
        costs: by learning agent, the sums of its costs.
        acting: the policies that are to act now. With none, it is the opponents' turn, or the end.
    """

    def __init__(
        self,
        id: int,
        env: int,
        lineup: Lineup,
        new_life: Callable[["GameEpisode", Any], Life],
        reading: Reading,
    ) -> None:
        self.id = id
        self.env = env
        self.lineup = lineup
        self.tick = 0
        self.lives: dict[Any, Life] = {}
        self.returns: dict[str, float] = {}
        self.values: dict[Any, Values] = {}
        self.costs: dict[Any, np.ndarray] = {}
        self.acting: set[str] = set()
        self._new_life = new_life
        self._info_keys = reading.info_keys
        self._cost_keys = reading.cost_keys
        self._have_acted: set[str] = set()

    def take(self, observations: Iterable[AgentStep], rows: NewRows) -> bool:
        """Make rows of what agents see, and say whether any of them goes on."""
        self.acting.clear()
        goes_on = False
        for agent_step in observations:
            agent, _, info, _, terminated, truncated = agent_step
            ends = terminated or truncated
            life, reward = self._checked(agent_step, ends)
            if ends and (life is not None or info):
                self.values[agent] = read_values(info, self._info_keys)
            if life is not None or reward or self.lineup.opponents:  # An agent can lose without a move.
                self.returns[str(agent)] = self.returns.get(str(agent), 0.0) + reward
            if life is None:  # It joined already finished, and has no step.
                continue
            life.step += 1
            player = life.player
            counted_as = 0
            if ends:
                del self.lives[agent]
            else:
                goes_on = True
                counted_as = self._count(player) if isinstance(player, str) else 0
            flags = (reward if life.step else 0.0, terminated, truncated and not terminated)
            labels = (*flags, life.step, self.tick, self.id, self.env, life.lane, life.place, counted_as)
            has_costs = self._cost_keys and isinstance(player, str)
            row = Row(
                life.obs | self._paid(agent, life, info) if has_costs else life.obs, labels, self.env, agent
            )
            if isinstance(player, str):
                (rows.final if ends else rows.acting)[player].append(row)
            elif not ends:
                rows.opposing[player].append(row)
        return goes_on

    def of_learners(self, by_agent: Mapping[Any, Any]) -> Mapping[Any, Any]:
        if not (opponents := self.lineup.opponents):
            return by_agent
        return {agent: value for agent, value in by_agent.items() if str(agent) not in opponents}

    def mean_costs(self) -> np.ndarray:
        """Over the learning agents, as the return is. NaN for a key that none of them has had."""
        sums = np.array([*self.costs.values()]).reshape(len(self.costs), len(self._cost_keys))
        return np.where(np.isnan(sums).all(axis=0), np.nan, np.nansum(sums, axis=0) / max(len(sums), 1))

    def _paid(self, agent: Any, life: Life, info: Any) -> Columns:
        """Count a step's costs, and return their columns. None comes with a life's first row."""
        costs = read_costs(self._cost_keys, info if life.step else None)
        self.costs[agent] = added(self.costs[agent], costs) if agent in self.costs else costs
        return step_columns(self._cost_keys, costs[None])

    def _checked(self, agent_step: AgentStep, ends: bool) -> tuple[Life | None, float]:
        """Store the agent's new observation in its `Life`, and return that with its reward."""
        agent = agent_step.agent
        life = self.lives.get(agent)
        try:
            reward = float(one_number(agent_step.reward))
            if not math.isfinite(reward):
                raise ValueError(f"reward is {reward}")
            if life is None and not ends:
                life = self.lives[agent] = self._new_life(self, agent)
            # An agent that leaves may get no last observation, and then keeps its previous one.
            if life is not None and (agent_step.obs is not None or not ends):
                life.obs = agent_step.columns(life.spec)
        except ValueError as error:
            raise ValueError(f"{error} {where(agent, self.env, self.tick)}") from None
        return life, reward

    def _count(self, policy: str) -> int:
        """The `counted_as` of a new row. Replay counts a shared step or episode only with its first row."""
        counted_as = POLICY_STEP * (policy not in self.acting) + BUFFER_STEP * (not self.acting)
        counted_as += POLICY_EPISODE * (policy not in self._have_acted)
        counted_as += BUFFER_EPISODE * (not self._have_acted)
        self.acting.add(policy)
        self._have_acted.add(policy)
        return counted_as
