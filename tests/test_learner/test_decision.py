"""A policy's decision, recorded as a tape."""

import numpy as np
import pytest
import torch

from building import planned
from learner.compiling.decision import record_decision
from learner.compiling.tape import CannotCompile


def policy_of(env):
    return planned({"env.id": env}).cores.evaluator.policies()["default"]


def recorded(policy):
    return record_decision(policy, policy.views.blank(3), np.zeros((3, 0), np.float32))


@pytest.mark.parametrize(
    ("env", "action", "noise"), [("CartPole-v1", (3,), []), ("Pendulum-v1", (3, 1), [(3, 1)])]
)
def test_a_recorded_decision_reads_the_weights_in_place_and_says_where_its_noise_goes(env, action, noise):
    policy = policy_of(env)
    tape, draws = recorded(policy)
    assert tape.outputs["action"].shape == action
    assert {weight.data_ptr() for weight in policy.parameters()} <= set(tape.addresses)
    assert [place.shape for place in draws] == noise
    assert [draw(np.random.default_rng(0)).shape for draw in draws.values()] == noise


@pytest.mark.parametrize(("choose", "cause"), [
    (lambda obs, rng: torch.from_numpy(2 * rng.random(3)), "does more with its random numbers"),
    (lambda obs, rng: torch.full((3,), obs["obs"].sum().item()), "reads a tensor's value"),
])  # fmt: skip
def test_a_decision_that_its_tape_would_not_repeat_is_refused(choose, cause):
    policy = policy_of("CartPole-v1")
    policy.decide = lambda obs, state, rng: (choose(obs, rng), state, {})
    with pytest.raises(CannotCompile, match=cause):
        recorded(policy)
