"""Finds the opponents that a config names, which may be other runs' agents, and seats them."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from actors.agent import ActingPolicy
from actors.envs.games.agent_names import pattern_for
from actors.envs.making.factory import EnvFactory
from actors.opponents.matchmakers import FixedMatchmaker, PastMatchmaker, PlayerMakers, RotatingMatchmaker
from actors.opponents.players import FunctionPlayer, Player, PolicyPlayer, RandomPlayer
from actors.opponents.teams import Team, find_teams
from actors.rollout import Rollout
from apex.checkpoint.agents import build_policies, choose_policy
from apex.checkpoint.opponent_runs import OpponentRuns
from apex.config.sameness import are_same
from apex.config.schema import Config
from apex.plan.task import Task
from apex.task.evaluation_envs import difference_in_spaces
from apex.trial import Pace, trial
from apex_plumbing.objects import import_named, stands_for_object
from apex_plumbing.sections import ConfigError
from learner.policy import acting_policies
from learner.registry import find_algorithm
from replay_service.data.roster import Roster
from replay_service.data.spec import Spec

_TRIED_STEPS = 3


def with_opponents(config: Config, task: Task, runs: OpponentRuns | None = None) -> Task:
    """Give the environments their matchmakers. Deadlines then allow for the time that opponents take."""
    roster = task.roster
    runs = runs or OpponentRuns()
    paces = [task.pace]
    if envs := task.envs:
        envs, pace = _seated_for_training(envs, config, roster, task.policies, runs)
        paces.append(pace)
    if eval_envs := task.eval_envs:
        eval_envs, pace = seated_for_evaluation(eval_envs, config, roster, task.policies, runs)
        paces.append(pace)
    return task._replace(envs=envs, eval_envs=eval_envs, pace=Pace(*map(max, Pace(), *paces)))


def _seated_for_training(
    envs: EnvFactory, config: Config, roster: Roster, policies: Mapping[str, ActingPolicy], runs: OpponentRuns
) -> tuple[EnvFactory, Pace]:
    if not (roster.fixed or config.agents.past):
        return envs, Pace()
    teams = _teams(config, roster)
    fixed = _fixed(config, roster.fixed, runs)
    if not config.agents.past:
        envs = envs.with_matchmaker(partial(FixedMatchmaker, teams, fixed))
    elif len(_learning_teams(config, roster)) < 2:
        raise ConfigError(
            f"agents.past needs learners in two teams, and the teams are {teams}; "
            "set agents.past=0, or see agents.teams and agents.fixed"
        )
    else:
        untrained = partial(acting_policies, find_algorithm(config.algo.name).Policy, roster, config.algo)
        envs = envs.with_matchmaker(
            partial(PastMatchmaker, teams, fixed, config.agents.past, roster, untrained)
        )
    return envs, _try(envs, config, roster, policies)


def seated_for_evaluation(
    envs: EnvFactory, config: Config, roster: Roster, policies: Mapping[str, ActingPolicy], runs: OpponentRuns
) -> tuple[EnvFactory, Pace]:
    opponent = config.eval.opponent
    if opponent is None and not roster.fixed:
        return envs, Pace()
    teams = _teams(config, roster)
    fixed = _fixed(config, _fixed_in_evaluation(config, roster), runs)
    if opponent is None:
        envs = envs.with_matchmaker(partial(FixedMatchmaker, teams, fixed))
    else:
        if len(teams) < 2:
            raise ConfigError(f"eval.opponent needs two teams, and agents.teams makes one of {teams[0]}")
        learning = _learning_teams(config, roster)
        # The opponent need not fit seats that it never gets.
        never_taken = learning[0] if len(learning) == 1 else ()
        seats = {seat: spec for seat, spec in roster.seats.items() if seat not in never_taken}
        rivals = _makers("eval.opponent", opponent, seats, runs)
        matchmaker = partial(RotatingMatchmaker, teams, fixed, learning, rivals, config.eval.random_opening)
        envs = envs.with_matchmaker(matchmaker)
    return envs, _try(envs, config, roster, policies)


def check_fixed_players_play(config: Config, roster: Roster, stored: Mapping[str, str]) -> None:
    """Refuse another player than the `stored` one, for seats that `eval.opponent` takes anyway."""
    fixed = config.agents.fixed
    playing = {pattern_for(seat, fixed) for seat in _fixed_in_evaluation(config, roster)} if fixed else ()
    for pattern, opponent in fixed.items():
        if pattern not in playing and not are_same(stored.get(pattern), opponent):
            raise ConfigError(
                f"agents.fixed.{pattern} has no effect, since eval.opponent={config.eval.opponent} takes "
                "those seats; set eval.opponent instead"
            )


def _teams(config: Config, roster: Roster) -> list[Team]:
    return find_teams(list(roster.seats), config.agents.teams)


def _learning_teams(config: Config, roster: Roster) -> list[Team]:
    return [team for team in _teams(config, roster) if set(team) - roster.fixed.keys()]


def _fixed_in_evaluation(config: Config, roster: Roster) -> dict[str, Spec]:
    """Against `eval.opponent`, only a learner's teammates keep their players."""
    if config.eval.opponent is None:
        return roster.fixed
    teammates = {seat for team in _learning_teams(config, roster) for seat in team}
    return {seat: spec for seat, spec in roster.fixed.items() if seat in teammates}


def _fixed(config: Config, seats: Mapping[str, Spec], runs: OpponentRuns) -> PlayerMakers:
    fixed = config.agents.fixed
    makers: dict[str, Callable[[], Player]] = {}
    for pattern, opponent in fixed.items():
        if matching := {seat: spec for seat, spec in seats.items() if pattern_for(seat, fixed) == pattern}:
            makers |= _makers(f"agents.fixed.{pattern}", opponent, matching, runs)
    return makers


def _makers(key: str, opponent: str, seats: Mapping[str, Spec], runs: OpponentRuns) -> PlayerMakers:
    if opponent == "random":
        make: Callable[[Spec], Player] = RandomPlayer
    elif stands_for_object(opponent) or (":" in opponent and not Path(opponent).is_absolute()):
        if not callable(function := import_named(opponent, key)):
            raise ConfigError(f"{key}: {opponent} is not a function")
        make = partial(FunctionPlayer, f"{key}: {opponent}", function)
    else:
        return _saved_agents(key, opponent, seats, runs)
    by_spaces = {spec.model_dump_json(): partial(make, spec) for spec in seats.values()}
    return {seat: by_spaces[spec.model_dump_json()] for seat, spec in seats.items()}


def _saved_agents(key: str, run: str, seats: Mapping[str, Spec], runs: OpponentRuns) -> PlayerMakers:
    """A seat gets the policy that played it in that run, or else the run's only one."""
    try:
        manifest, policies = build_policies(runs.read(key, run))
    except ConfigError as error:
        kinds = "An opponent is random, a run, a checkpoint or module:function"
        raise ConfigError(f"{key}: {error}. {kinds}") from error
    by_policy = {name: partial(PolicyPlayer, policy) for name, policy in policies.items()}
    makers = {}
    for seat, spec in seats.items():
        if seat not in manifest.roster.names and len(policies) > 1:
            raise ConfigError(f"{key}: {run} has no agent for the seat {seat!r}")
        name = choose_policy(manifest.roster, seat if seat in manifest.roster.names else None)
        if difference := difference_in_spaces(manifest.roster.specs[name], spec):
            raise ConfigError(f"{key}: {run} has other spaces than the seat {seat!r}, where {difference}")
        makers[seat] = by_policy[name]
    return makers


def _try(envs: EnvFactory, config: Config, roster: Roster, policies: Mapping[str, ActingPolicy]) -> Pace:
    """Play a few moves, so that an opponent which cannot play is named before anything starts."""
    with trial(envs, roster, config.faults, twice=False) as (stepper, pace):
        rollout = Rollout(stepper, policies)
        rollout.reset(0)
        stats = rollout.steps(_TRIED_STEPS, dict.fromkeys(policies, (True, 1.0)))
    return pace._replace(step=stats.seconds / _TRIED_STEPS)
