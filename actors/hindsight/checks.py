"""Checks that `compute_reward` gives the rewards that the agent really gets, through all wrappers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import wrappers
from gymnasium.vector import VectorRewardWrapper

from actors.agent import ActingPolicy, Agent
from actors.envs.reading.goals import REWARD, TERMINATED, CannotRelabel, Goals
from actors.envs.stepping.stepper import Stepper
from actors.hindsight.relabel import INFO, Outcomes
from replay_service.data.roster import DEFAULT_POLICY
from replay_service.data.spec import Columns, select

_CHANGING_REWARDS = (
    *(gym.RewardWrapper, wrappers.NormalizeReward),
    *(VectorRewardWrapper, wrappers.vector.NormalizeReward),
)
_MISMATCH = f"{REWARD} or {TERMINATED} disagrees with what a step gave under its own goal"
DISAGREEMENT = (
    f"the environment's {_MISMATCH}. Hindsight is off while that goes on, lest live and relabelled steps "
    "teach different things. Mend the environment or its wrappers, or set replay.hindsight=0"
)


def check_goals(stepper: Stepper, policy: ActingPolicy) -> None:
    """Take one step, and raise `CannotRelabel` if relabelling it would go wrong."""
    goals = stepper.goals()
    *outer, owner = goals.layers[0]
    for layer in outer:
        if isinstance(layer, _CHANGING_REWARDS):
            name = type(layer).__name__
            raise CannotRelabel(f"the wrapper {name} changes its rewards, and has no {REWARD} of its own")

    first = stepper.reset(0).acting[DEFAULT_POLICY]
    action = Agent(policy).decide_in_lanes(first, False, 0.0).env_action
    with _goals_given(owner, goals) as given:
        arrival = stepper.step({DEFAULT_POLICY: action})
    if arrival.final and arrival.final[DEFAULT_POLICY]["env"][0] == 0:
        second = arrival.final[DEFAULT_POLICY]
    else:
        second = arrival.acting[DEFAULT_POLICY]
        for name, inner in given.items():
            seen = second[name][0].ravel()
            if inner.size < seen.size or not np.allclose(inner.ravel()[: seen.size], seen):
                raise CannotRelabel(f"a wrapper changes {name}, and has no {REWARD} of its own")

    rows = {name: np.stack([first[name][0], column[0]]) for name, column in second.items()}
    rows[INFO] = np.fromiter([None, goals.infos()[0]], object)
    if not agrees(rows, goals.columns, partial(goals.outcomes, 0)):
        raise CannotRelabel(f"its {_MISMATCH}")


def agrees(rows: Columns, goal_columns: Mapping[str, str], outcomes: Outcomes) -> bool:
    """Whether `outcomes` reproduces the reward and the end of an episode's best, worst and last step.

    Where a goal changes, the step may have been judged by the one before it or by the one after.
    """
    paid = rows["reward"][1:]
    at = np.unique([paid.argmax(), paid.argmin(), len(paid) - 1]) + 1
    live = select(rows, at)
    is_same = np.zeros(len(at), bool)
    for goal_at in at, at - 1:
        desired = {name: rows[name][goal_at] for name in goal_columns}
        reward, terminated = outcomes(live | desired, live[INFO].tolist())
        is_same |= np.isclose(reward, live["reward"], 1e-3, 1e-5) & (live["terminated"] | ~terminated)
        if is_same.all():
            return True
    return False


@contextmanager
def _goals_given(layer: Any, goals: Goals) -> Iterator[Columns]:
    """Yields a dict that gets the goals of the layer's latest step, before its wrappers see them."""
    given = Columns()
    step = layer.step

    def watched(action: Any) -> Any:
        result = step(action)
        with suppress(ValueError):  # It may be a wrapper that adds the goals.
            given.update(goals.spec.flatten(result[0]))
        return result

    layer.step = watched
    try:
        yield given
    finally:
        layer.step = step
