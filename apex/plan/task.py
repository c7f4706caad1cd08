"""What a run's task is like. `apex.task.checks` finds it out, and `make_plan` sizes the run by it."""

from typing import NamedTuple

from actors.envs.making.factory import EnvFactory
from apex.datasets.dataset import Dataset
from apex.trial import Pace
from learner.policy import Policy
from replay_service.data.roster import Roster


class Task(NamedTuple):
    """A run that is offline, or has outside simulators, has no `envs`, and may have no `eval_envs`.

    Attributes:
        policies: untrained ones, which show the sizes of the networks and of what they read.
        hindsight_share: of replay, whose goals are relabelled.
    """

    roster: Roster
    policies: dict[str, Policy]
    envs: EnvFactory | None = None
    eval_envs: EnvFactory | None = None
    pace: Pace = Pace()
    hindsight_share: float = 0.0
    dataset: Dataset | None = None
