"""Which seats of a game are fixed, and which of them win together."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from actors.envs.games.agent_names import pattern_for, stem
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster

Team = tuple[str, ...]


def with_fixed_seats(roster: Roster, fixed: Mapping[str, str]) -> Roster:
    """Take the agents that `agents.fixed` matches away from their policies."""
    matches = {agent: pattern_for(agent, fixed) for agent in roster.names}
    for pattern in fixed:
        if pattern not in matches.values():
            raise ConfigError(f"agents.fixed: {pattern!r} is the first match for none of {list(matches)}")
    learning = {
        policy: tuple(agent for agent in agents if matches[agent] is None)
        for policy, agents in roster.agents.items()
    }
    learning = {policy: agents for policy, agents in learning.items() if agents}
    if not learning:
        raise ConfigError(f"agents.fixed takes all of {list(matches)}, so nobody is left to learn")
    for pattern, policy in roster.patterns.items():
        if policy in roster.agents and policy not in learning:
            raise ConfigError(f"agents.policies: {pattern!r} has no effect, since its agents are fixed")
    return Roster(
        specs={policy: roster.specs[policy] for policy in learning},
        agents=learning,
        patterns=roster.patterns,
        turn_based=roster.turn_based,
        fixed={
            agent: spec.for_acting() for agent, spec in roster.seats.items() if matches[agent] is not None
        },
    )


def find_teams(agents: Sequence[str], given: Sequence[str | Sequence[str]]) -> list[Team]:
    """The teams of `agents.teams`. Without it, red_0 and red_1 are a team if some agent is not red."""
    if not given:
        stems = dict.fromkeys(map(stem, agents))
        if len(stems) > 1:
            return [tuple(agent for agent in agents if stem(agent) == name) for name in stems]
    teams = []
    free = list(agents)
    for entry in given:
        members = []
        for pattern in [entry] if isinstance(entry, str) else entry:
            found = [agent for agent in free if agent == pattern or fnmatchcase(agent, pattern)]
            if not found:
                raise ConfigError(f"agents.teams: {pattern!r} is the first match for none of {list(agents)}")
            members += found
            free = [agent for agent in free if agent not in found]
        teams.append(tuple(members))
    return [team for team in teams if team] + [(agent,) for agent in free]
