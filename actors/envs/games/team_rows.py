"""What the agents of a cooperative game share at each step: the reward, the costs, and a view of it all."""

import numpy as np

from actors.envs.games.game_rows import NewRows, Row
from actors.envs.games.games import Game
from replay_service.data.costs import COST
from replay_service.data.leaf import Leaf, as_array
from replay_service.data.roster import Roster
from replay_service.data.spec import ACTION_MASK, Columns

_STATE = "team/state"


def with_team_leaves(roster: Roster, game: Game) -> Roster:
    """A central critic sees the game's `state()` if that is an array, and otherwise all observations."""
    try:
        state = as_array(game.env.state())
    except (NotImplementedError, ValueError):
        state = np.array(None)
    if state.dtype.kind not in "biuf" or not state.size:
        leaves = {
            _column(agent, name): leaf.model_copy(update={"privileged": True})
            for agent, spec in roster.seats.items()
            for name, leaf in spec.observed.items()
            if name != ACTION_MASK
        }
    else:
        leaves = {_STATE: _state_leaf(state)}
    return roster.with_specs(lambda spec: spec.changed(team=leaves))


def share(rows: NewRows, roster: Roster, game: Game) -> None:
    """Give the learners' rows of one step of one game the team's reward, costs and leaves."""
    members = [row for of_policy in (*rows.acting.values(), *rows.final.values()) for row in of_policy]
    if not members:
        return
    size = len(roster.names)
    reward = sum(row.reward for row in members) / size
    shared = {
        name: np.sum([row.obs[name] for row in members], axis=0) / np.float32(size)
        for name in members[0].obs
        if name.startswith(COST)
    }
    if leaves := next(iter(roster.specs.values())).team:
        opponents = [row for of_opponent in rows.opposing.values() for row in of_opponent]
        shared |= _state(game, leaves[_STATE]) if _STATE in leaves else _seen(members + opponents, leaves)
    for of_policy in (*rows.acting.values(), *rows.final.values()):
        of_policy[:] = [row.with_reward(reward)._replace(obs=row.obs | shared) for row in of_policy]


def _column(agent: object, name: str) -> str:
    return f"team/{agent}/{name}"


def _state_leaf(state: np.ndarray) -> Leaf:
    if state.dtype == np.uint8:
        return Leaf(kind="box", shape=state.shape, dtype="uint8", low=(0,), high=(255,), privileged=True)
    dtype = "float32" if np.can_cast(state.dtype, np.float32) else "float64"
    return Leaf(kind="box", shape=state.shape, dtype=dtype, privileged=True)


def _state(game: Game, leaf: Leaf) -> Columns:
    state = as_array(game.env.state())
    if state.shape != leaf.shape:
        raise ValueError(f"the game's state() has shape {state.shape}, and at first had {leaf.shape}")
    return {_STATE: state.astype(leaf.dtype)[None]}


def _seen(rows: list[Row], leaves: dict[str, Leaf]) -> Columns:
    """An agent that is absent sees zeros."""
    seen = {_column(row.agent, name): values for row in rows for name, values in row.obs.items()}
    return {
        name: seen[name] if name in seen else np.zeros((1, *leaf.shape), leaf.dtype)
        for name, leaf in leaves.items()
    }
