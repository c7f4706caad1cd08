"""Refuses the keys for sets, privileged parts, limits and teams where they cannot work."""

from actors.envs.reading.spaces import is_within
from actors.settings import USUAL_ENTITIES
from apex.config.schema import Config
from apex.metrics.definitions import COST_MEAN, series_name
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster
from replay_service.data.spec import ACTION_MASK


def with_problem_keys(config: Config, roster: Roster) -> Roster:
    """The learning agents' specs, with their costs. They keep a team's leaves only for a critic."""
    _check_sets(config, roster)
    _check_privileged(config, roster)
    _check_limits(config)
    _check_team(config, roster)
    return roster.with_specs(
        lambda spec: spec.changed(costs=config.cost_keys, team=spec.team if config.algo.has_critic else {})
    )


def _check_sets(config: Config, roster: Roster) -> None:
    has_set = any(leaf.kind == "set" for spec in roster.seats.values() for leaf in spec.observation)
    if config.env.max_entities != USUAL_ENTITIES and not has_set:
        raise ConfigError("env.max_entities has no effect: the observation holds no Sequence")
    if config.env.picks is not None and not any(spec.picks for spec in roster.seats.values()):
        seen = {
            name: leaf for spec in roster.seats.values() for name, leaf in spec.for_acting().observed.items()
        }
        sets = [name.removeprefix("obs/") for name, leaf in seen.items() if leaf.kind == "set"]
        raise ConfigError(
            f"env.picks: {config.env.picks!r} is none of the Sequences that an agent sees: {sets}"
        )


def _check_privileged(config: Config, roster: Roster) -> None:
    leaves = {name: leaf for spec in roster.specs.values() for name, leaf in spec.observed.items()}
    for name in config.env.privileged:
        places = (name, f"observation/{name}")  # A game's mask from `info` moves the observation there.
        if not any(
            leaf.privileged and is_within(leaf, place) for leaf in leaves.values() for place in places
        ):
            parts = [column.removeprefix("obs/") for column, leaf in leaves.items() if leaf.path]
            raise ConfigError(f"env.privileged: the observation has no {name!r}; its parts are {parts}")
    if ACTION_MASK in leaves and leaves[ACTION_MASK].privileged:
        raise ConfigError("env.privileged: the agent needs its action_mask to act")
    if any(not spec.for_acting().observation for spec in roster.specs.values()):
        raise ConfigError(
            "env.privileged takes the whole observation, and leaves the agent nothing to act on"
        )
    if config.env.privileged and not config.algo.has_critic:
        raise ConfigError(
            f"env.privileged needs a critic, and algo.name={config.algo.name} has none that takes it: "
            "use ppo, xqc or sac, or name those parts in env.leave_out"
        )


def _check_limits(config: Config) -> None:
    if config.constraints and config.data.path is not None:
        raise ConfigError("constraints cannot go with data.path: a dataset's steps are read without costs")
    by_name: dict[str, str] = {}
    for key in config.cost_keys:
        if (other := by_name.setdefault(name := series_name(COST_MEAN, key), key)) != key:
            raise ConfigError(f"constraints: {other!r} and {key!r} would both be reported as {name}")


def _check_team(config: Config, roster: Roster) -> None:
    algo = config.algo
    if not config.agents.cooperative:
        return
    if len(roster.names) < 2:
        raise ConfigError(f"agents.cooperative needs several agents that learn, and {config.env.id} has one")
    if roster.turn_based:
        raise ConfigError(
            f"agents.cooperative needs agents that act at once, and {config.env.id} is turn-based"
        )
    if config.agents.past:
        raise ConfigError("agents.cooperative cannot go with agents.past, under which the learners compete")
    if not (algo.has_critic or algo.has_mixer):
        raise ConfigError(
            f"agents.cooperative needs a mixer or a central critic, and algo.name={algo.name} has neither: "
            "use mdqn, dqn, xqc, sac or ppo"
        )
    if algo.has_mixer and algo.window().length is not None:
        raise ConfigError(f"agents.cooperative cannot go with algo.lstm under algo.name={algo.name}: use ppo")
    if algo.has_mixer and config.replay.sampling != "synchronized":
        raise ConfigError(
            f"agents.cooperative under algo.name={algo.name} needs replay.sampling=synchronized"
        )
