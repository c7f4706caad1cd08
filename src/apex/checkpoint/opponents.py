"""Finds the opponents that a config names, which may be other runs' agents, and seats them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from actors.agent import ActingPolicy
from actors.envs.agent_names import pattern_for
from actors.envs.factory import EnvFactory
from actors.opponents.dealers import FixedDealer, PastDealer, Recipes, RotatingDealer
from actors.opponents.players import FunctionPlayer, Player, PolicyPlayer, RandomPlayer
from actors.opponents.teams import Team, find_teams
from actors.rollout import Rollout
from apex.checkpoint.agents import choose_policy, load
from apex.config.schema import Config
from apex.plan.evaluation_envs import difference_in_spaces
from apex.plan.plan import Checked
from apex.trial import trial
from apex_plumbing.objects import import_named, stands_for_object
from apex_plumbing.sections import ConfigError
from learner.policy import acting_policies
from learner.registry import find_algorithm
from replay_service.data.roster import Roster
from replay_service.data.spec import Spec

_TRIED_STEPS = 3


def with_opponents(checked: Checked) -> Checked:
    """Give the environments their dealers."""
    config = checked.config
    roster = checked.roster
    envs = checked.envs
    if envs and (roster.fixed or config.agents.past):
        teams = _teams(config, roster)
        fixed = _fixed(config, roster)
        if config.agents.past:
            if sum(not set(team) <= fixed.keys() for team in teams) < 2:
                raise ConfigError(
                    f"agents.past needs learners in two teams, and the teams are {teams}; see agents.teams"
                )
            policies = partial(acting_policies, find_algorithm(config.algo.name).Policy, roster, config.algo)
            envs = envs.dealt_by(partial(PastDealer, teams, fixed, config.agents.past, roster, policies))
        else:
            envs = envs.dealt_by(partial(FixedDealer, teams, fixed))
        _try(envs, config, roster, checked.policies)
    eval_envs = checked.eval_envs and seated_for_evaluation(
        checked.eval_envs, config, roster, checked.policies
    )
    return checked._replace(envs=envs, eval_envs=eval_envs)


def seated_for_evaluation(
    envs: EnvFactory, config: Config, roster: Roster, policies: Mapping[str, ActingPolicy]
) -> EnvFactory:
    opponent = config.eval.opponent
    if opponent is None and not roster.fixed:
        return envs
    teams = _teams(config, roster)
    fixed = _fixed(config, roster)
    if opponent is None:
        envs = envs.dealt_by(partial(FixedDealer, teams, fixed))
    else:
        if len(teams) < 2:
            raise ConfigError(f"eval.opponent needs two teams, and agents.teams makes one of {teams[0]}")
        learning = [team for team in teams if set(team) - roster.fixed.keys()]
        kept = (
            learning[0] if len(learning) == 1 else ()
        )  # The opponent need not fit seats that it never gets.
        seats = {seat: spec for seat, spec in roster.seats.items() if seat not in kept}
        rivals = _recipes("eval.opponent", opponent, seats)
        envs = envs.dealt_by(partial(RotatingDealer, teams, fixed, rivals, config.eval.random_opening))
    _try(envs, config, roster, policies)
    return envs


def _teams(config: Config, roster: Roster) -> list[Team]:
    return find_teams(list(roster.seats), config.agents.teams)


def _fixed(config: Config, roster: Roster) -> Recipes:
    recipes: dict[str, Callable[[], Player]] = {}
    for pattern, opponent in config.agents.fixed.items():
        seats = {
            seat: spec
            for seat, spec in roster.fixed.items()
            if pattern_for(seat, config.agents.fixed) == pattern
        }
        recipes |= _recipes(f"agents.fixed.{pattern}", opponent, seats)
    return recipes


def _recipes(key: str, opponent: str, seats: Mapping[str, Spec]) -> Recipes:
    if opponent == "random":
        make: Callable[[Spec], Player] = RandomPlayer
    elif stands_for_object(opponent) or (":" in opponent and not Path(opponent).is_absolute()):
        if not callable(function := import_named(opponent, key)):
            raise ConfigError(f"{key}: {opponent} is not a function")
        make = partial(FunctionPlayer, f"{key}: {opponent}", function)
    else:
        return _saved_agents(key, opponent, seats)
    by_spaces = {spec.model_dump_json(): partial(make, spec) for spec in seats.values()}
    return {seat: by_spaces[spec.model_dump_json()] for seat, spec in seats.items()}


def _saved_agents(key: str, run: str, seats: Mapping[str, Spec]) -> Recipes:
    """A seat gets the policy that played it in that run, or else the run's only one."""
    try:
        manifest, policies = load(run)
    except ConfigError as error:
        kinds = "An opponent is random, a run, a checkpoint or module:function"
        raise ConfigError(f"{key}: {error}. {kinds}") from error
    by_policy = {name: partial(PolicyPlayer, policy) for name, policy in policies.items()}
    recipes = {}
    for seat, spec in seats.items():
        if seat not in manifest.roster.names and len(policies) > 1:
            raise ConfigError(f"{key}: {run} has no agent for the seat {seat!r}")
        name = choose_policy(manifest.roster, seat if seat in manifest.roster.names else None)
        if difference := difference_in_spaces(manifest.roster.specs[name], spec):
            raise ConfigError(f"{key}: {run} has other spaces than the seat {seat!r}, where {difference}")
        recipes[seat] = by_policy[name]
    return recipes


def _try(envs: EnvFactory, config: Config, roster: Roster, policies: Mapping[str, ActingPolicy]) -> None:
    """Play a few moves, so that an opponent which cannot play is named before anything starts."""
    with trial(envs, roster, config.faults, twice=False) as (stepper, _):
        rollout = Rollout(stepper, policies)
        rollout.reset(0)
        rollout.steps(_TRIED_STEPS, dict.fromkeys(policies, (True, 1.0)))
