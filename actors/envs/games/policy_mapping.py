"""Finds a game's agents, and gives each one a policy."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from actors.envs.games.agent_names import pattern_for, stem
from actors.envs.games.games import Game
from actors.envs.reading.spaces import random_action
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import DEFAULT_POLICY, Roster
from replay_service.data.spec import Spec

_SCOUTED_STEPS = 200
# The part of a `Spec` that is not of one agent's spaces.
_INPUTS = {"views", "connectors", "guards_mask", "team", "costs"}


def map_policies(game: Game, patterns: Mapping[str, str]) -> Roster:
    """Agents that match no pattern share a policy with those of equal spaces."""
    specs = {str(agent): game.spec(agent) for agent in _scout(game)}
    if not specs:
        raise ConfigError("env.id: the environment has no agent after reset")
    for pattern in patterns if hasattr(game.env, "possible_agents") else ():
        if not any(pattern_for(agent, patterns) == pattern for agent in specs):
            raise ConfigError(f"agents.policies: {pattern!r} is the first match for none of {list(specs)}")
    policies: dict[str, list[str]] = {}
    unnamed: dict[str, list[str]] = {}
    for agent, spec in specs.items():
        if (found := pattern_for(agent, patterns)) is not None:
            policies.setdefault(patterns[found], []).append(agent)
        else:
            unnamed.setdefault(spec.model_dump_json(), []).append(agent)
    for agents in unnamed.values():
        names = [DEFAULT_POLICY] * (len(unnamed) == 1) + [
            _shared_stem(agents),
            agents[0],
            f"{agents[0]}-default",
        ]
        policies[next(name for name in names if name and name not in policies)] = agents
    for policy, (first, *others) in policies.items():
        for other in others:
            if specs[other] != specs[first]:
                raise ConfigError(
                    f"agents.policies: {first!r} and {other!r} have unequal spaces, "
                    f"so they cannot share the policy {policy!r}"
                )
    return Roster(
        specs={policy: specs[agents[0]] for policy, agents in policies.items()},
        agents={policy: tuple(agents) for policy, agents in policies.items()},
        patterns=dict(patterns),
        turn_based=game.turn_based,
    )


def policy_of_newcomer(roster: Roster, agent: str, spec: Spec) -> str:
    pattern = pattern_for(agent, roster.patterns)
    for policy, known in roster.specs.items():
        is_allowed = pattern is None or roster.patterns[pattern] == policy
        if is_allowed and _own_spaces(known) == _own_spaces(spec):
            return policy
    raise ValueError(f"agent {agent!r} joined, and no policy fits its spaces; list it in possible_agents")


def _own_spaces(spec: Spec) -> dict[str, Any]:
    return spec.for_acting().model_dump(exclude=_INPUTS)


def _shared_stem(agents: list[str]) -> str:
    stems = set(map(stem, agents))
    return stems.pop() if len(stems) == 1 else ""


def _scout(game: Game) -> list[Any]:
    """The game's `possible_agents`. If it has none, the agents that appear in one random episode."""
    observations = list(game.reset(0))
    rng = np.random.default_rng(0)
    if hasattr(game.env, "possible_agents"):
        return list(game.env.possible_agents)
    met: dict[Any, None] = {}
    for _ in range(_SCOUTED_STEPS):
        met |= dict.fromkeys(game.env.agents)
        actions = {}
        for agent_step in observations:
            if not (agent_step.terminated or agent_step.truncated):
                spec = game.spec(agent_step.agent)
                action = random_action(spec, agent_step.columns(spec), rng)
                actions[agent_step.agent] = spec.action_at(spec.nest_action(action), 0)
        if not actions:
            break
        observations = list(game.step(actions, last=False))
    return list(met)
