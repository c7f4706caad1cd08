"""Refuses opponents where they cannot be."""

from collections.abc import Mapping

from actors.opponents.pool import MOST_BYTES
from actors.opponents.teams import with_fixed_seats
from apex.config.schema import Config
from apex_plumbing.sections import ConfigError
from learner.policy import Policy
from replay_service.data.roster import Roster


def learning_roster(config: Config, found: Roster) -> Roster:
    """The agents that were `found`, less those of `agents.fixed`."""
    agents = config.agents
    asked = {"agents.fixed": agents.fixed, "agents.past": agents.past, "eval.opponent": config.eval.opponent}
    for key, value in asked.items():
        if value and len(found.names) < 2:
            raise ConfigError(f"{key} needs a game of several agents, and {config.env.id} has one")
    return with_fixed_seats(found, agents.fixed) if agents.fixed else found


def check_pool_fits(config: Config, policies: Mapping[str, Policy]) -> None:
    size = sum(tensor.nbytes for policy in policies.values() for tensor in policy.state_dict().values())
    if config.agents.past and config.agents.past_versions * size > MOST_BYTES:
        raise ConfigError(
            f"agents.past_versions: each takes {size / 2**20:,.1f} MiB, and the pool's limit is "
            f"{MOST_BYTES // 2**20} MiB, so at most {MOST_BYTES // size} fit"
        )
