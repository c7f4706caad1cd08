"""Tries each baseline for a few steps, so that one which cannot play is named before anything starts."""

from collections.abc import Iterable

from actors.baselines import baseline_rollout
from actors.envs.making.factory import EnvFactory
from actors.evaluator import GREEDY
from apex.config.schema import Config
from apex.outcome import RunError
from apex.trial import trial
from apex_plumbing.sections import ConfigError
from replay_service.data.roster import Roster

_TRIED_STEPS = 3


def try_baselines(names: Iterable[str], config: Config, envs: EnvFactory | None, roster: Roster) -> None:
    """`envs` are those of the evaluations, with their opponents. A run that has none has no baselines."""
    for name in names:
        assert envs is not None
        try:
            with trial(envs, roster, config.faults, twice=False) as (stepper, _):
                rollout = baseline_rollout(name, stepper, roster)
                rollout.reset(0)
                rollout.steps(_TRIED_STEPS, dict.fromkeys(roster.specs, GREEDY))
        except (ConfigError, RunError) as error:
            if str(error).startswith("eval.baselines"):
                raise
            raise type(error)(f"eval.baselines: {name} cannot play: {error}") from error
