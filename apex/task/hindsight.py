"""Decides `replay.hindsight`, from the algorithm and from a look at the environment."""

import warnings
from collections.abc import Mapping

from actors.envs.reading.goals import CannotRelabel, NoGoals
from actors.envs.stepping.stepper import Stepper
from actors.hindsight.checks import check_goals
from apex.config.schema import Config
from apex_plumbing.sections import ConfigError
from learner.policy import Policy
from replay_service.data.roster import DEFAULT_POLICY

_AUTO = 0.8  # Four goals a step, as in the paper.


def hindsight_share(config: Config, stepper: Stepper, policies: Mapping[str, Policy]) -> float:
    """A share that cannot be had is refused. `auto` does without, and warns if there do seem to be goals."""
    asked = config.replay.hindsight
    is_usual = config.algo.takes_hindsight and config.algo.window().length is None
    if not asked or (asked == "auto" and not is_usual):
        return 0.0
    try:
        stepper.goals()
        _check_algorithm(config, policies[DEFAULT_POLICY])
        check_goals(stepper, policies[DEFAULT_POLICY])
    except CannotRelabel as error:
        problem = f"the goals of {config.env.id} cannot be relabelled: {error}"
        if asked != "auto":
            raise ConfigError(f"replay.hindsight: {problem}. See docs/goals.md") from error
        if not isinstance(error, NoGoals):
            advice = "See docs/goals.md, or set replay.hindsight=0"
            warnings.warn(f"hindsight is off, since {problem}. {advice}", stacklevel=3)
        return 0.0
    return _AUTO if asked == "auto" else asked


def _check_algorithm(config: Config, policy: Policy) -> None:
    name = f"algo.name={config.algo.name}"
    if config.algo.window().length is not None or policy.state_size:
        raise CannotRelabel(f"{name} trains on sequences or from a stored state, and not on single steps")
    if policy.stored_notes:
        raise CannotRelabel(f"{name} trains on notes that its policy made under the old goal")
