"""An encoder, or a part of one, that was built before the run began."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import apex
from apex.checkpoint.agents import load_policy
from learner.algorithms.dqn import DQNSettings
from learner.networks.encoder import make_encoder


class Around(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, inputs):
        return self.layer(inputs["obs"])


def around_tensor(weight):
    layer = nn.Linear(4, 8)
    layer.weight = nn.Parameter(weight)
    return Around(layer)


BUILT = Around(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8)))


def whole(shapes):
    return BUILT


def a_layer(shapes):
    return Around(BUILT.layer)


def a_tensor(shapes):
    return around_tensor(BUILT.layer[0].weight.data)


@pytest.mark.parametrize("encoder", [whole, a_layer, a_tensor])
def test_it_trains_as_a_copy_and_the_users_object_stays_as_it_was(tmp_path, encoder):
    before = copy.deepcopy(BUILT.state_dict())
    settings = {"env.id": "CartPole-v1", "algo.encoder": encoder, "algo.hidden": [8], "eval.episodes": 1}
    settings |= {"replay.warmup": 64, "learner.batch_size": 16, "stop.env_steps": 128, "algo.lr": 1e-4}
    apex.train(None, settings, out=tmp_path, local=True, quiet=True)
    learnt = next(load_policy(tmp_path, "latest", None).network.torso.encoder.parameters())
    # Each of the 128 updates moves a weight by about the rate. New weights would be up to 1 away.
    assert 0 < (learnt - before["layer.0.weight"]).abs().max() < 0.05
    torch.testing.assert_close(BUILT.state_dict(), before, rtol=0, atol=0)
    assert BUILT.training and all(parameter.requires_grad for parameter in BUILT.parameters())


def test_a_copy_keeps_a_layer_that_is_used_twice_as_one():
    square = nn.Linear(4, 4)
    settings = DQNSettings(encoder=lambda shapes: Around(nn.Sequential(square, square)))
    first, second = make_encoder({"obs": (4,)}, settings)[0].layer
    assert first is second and first is not square


def test_a_new_encoder_is_used_as_it_is_and_draws_its_weights_once():
    made = []
    settings = DQNSettings(encoder=lambda shapes: made.append(Around(nn.Linear(4, 8))) or made[-1])
    with torch.random.fork_rng(devices=[]):
        nn.Linear(4, 8)
        expected = torch.get_rng_state()
    assert make_encoder({"obs": (4,)}, settings)[0] is made[0]
    np.testing.assert_equal(torch.get_rng_state().numpy(), expected.numpy())
