"""A worker's decisions in numpy, held against torch's."""

import numpy as np
import pytest
import torch

from building import planned
from learner.compiling import acting


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    monkeypatch.setattr(acting, "_CALLS_BEFORE", 1)


def decisions(settings, rows=16):
    """Pairs of the traced policy's and torch's, on new inputs and weights; and how often torch acted."""
    policy = planned(settings).cores.evaluator.policies()["default"]
    traced, rng, calls, pairs = acting.traced(policy), np.random.default_rng(0), [], []
    state = np.zeros((rows, policy.state_size), np.float32)
    for seed in range(4):
        weights = policy.weights(seed)
        for values in weights.arrays.values():
            values += (0.05 * rng.standard_normal(values.shape)).astype(values.dtype)
        traced.load(weights)
        blank = policy.views.blank(rows)
        inputs = {name: rng.uniform(0, 1.9, like.shape).astype(like.dtype) for name, like in blank.items()}
        with policy.preprocess.register_forward_hook(lambda *_, seed=seed: calls.append(seed)):
            found = traced.act(inputs, state, np.random.default_rng(seed))
        pairs.append((found, policy.act(inputs, state, np.random.default_rng(seed))))
    return pairs, set(calls)


@pytest.mark.parametrize(("settings", "is_replayed"), [
    ({"env.id": "CartPole-v1"}, True),
    ({"env.id": "CartPole-v1", "views": {"frames": 2, "last_rewards": 2}, "algo.hidden": [256, 256]}, True),
    ({"env.id": "CartPole-v1", "algo.dueling": False, "algo.layer_norm": False}, True),
    ({"env.id": "Pendulum-v1"}, True),
    ({"env.id": "Pendulum-v1", "algo.layer_norm": True, "algo.normalize_obs": False}, True),
    ({"env.id": "Pendulum-v1", "algo.name": "xqc"}, True),
    ({"env.id": "CartPole-v1", "algo.name": "ppo"}, False),
    ({"env.id": "CartPole-v1", "algo.name": "r2d2"}, False),
    ({"env.id": "CartPole-v1", "algo.encoder": f"{__name__}:Own"}, False),
])  # fmt: skip
def test_a_traced_policy_acts_as_torch_does_with_new_inputs_noise_and_weights(settings, is_replayed):
    pairs, calls = decisions(settings)
    assert calls == ({0} if is_replayed else {0, 1, 2, 3})
    for (action, _, notes), (expected, _, expected_notes) in pairs:
        assert (action.dtype, notes.keys()) == (expected.dtype, expected_notes.keys())
        np.testing.assert_allclose(action, expected, atol=1e-4)
        for name, values in notes.items():
            np.testing.assert_allclose(values, expected_notes[name], rtol=1e-4, atol=1e-4)


class Own(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, obs):
        return obs["obs"]


def test_a_replay_that_gets_the_maths_wrong_is_not_used(monkeypatch):
    monkeypatch.setitem(acting.OPERATIONS, "relu", acting.OPERATIONS["tanh"])
    assert decisions({"env.id": "CartPole-v1"})[1] == {0, 1, 2, 3}


SCALE = 1.0


def hooked(shapes):
    """All of its modules are torch's own."""
    encoder = torch.nn.Identity()
    encoder.register_forward_pre_hook(lambda _, args: args[0]["obs"] / SCALE)
    return encoder


def test_a_worker_follows_a_global_that_a_hook_of_the_users_encoder_reads(monkeypatch):
    policy = planned({"env.id": "CartPole-v1", "algo.encoder": hooked}).policies()["default"]
    traced, rng = acting.traced(policy), np.random.default_rng(0)
    step = {"obs": np.ones((2, 4), np.float32)}, np.zeros((2, 0), np.float32), rng
    traced.act(*step)
    monkeypatch.setitem(globals(), "SCALE", -1.0)
    np.testing.assert_allclose(traced.act(*step)[2]["q"], policy.act(*step)[2]["q"], atol=1e-4)
