import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from actors.envs.reading.spaces import describe
from apex_plumbing.sections import ConfigError
from learner.algorithms.dqn import DQNSettings, QPolicy
from learner.algorithms.sac import GaussianPolicy, SACSettings
from learner.networks.encoder import Torso
from learner.optimizer import Adam, Target


def q_policy(observation=None, action=None, **settings):
    spec = describe(observation or spaces.Discrete(2), action or spaces.Discrete(2))
    return QPolicy(spec, DQNSettings(**{"hidden": (4,), "normalize_obs": False} | settings))


def encoded(policy, value):
    return policy.preprocess({"obs": torch.tensor([value])})["obs"][0].tolist()


def test_only_bounded_elements_are_scaled_unless_that_is_turned_off():
    space = spaces.Box(
        np.array([100, -np.inf, 2, -3e38], np.float32), np.array([104, np.inf, 2, 3e38], np.float32)
    )
    assert encoded(q_policy(space), [103.0, 7, 2, 5]) == [0.5, 7, 2, 5]
    assert encoded(q_policy(space, normalize_obs="raw"), [103.0, 7, 2, 5]) == [103, 7, 2, 5]


def test_discrete_observations_are_one_hot_from_their_start():
    assert encoded(q_policy(spaces.MultiDiscrete([3, 2], start=[-1, 5])), [1, 5]) == [0, 0, 1, 1, 0]


@pytest.mark.parametrize(
    ("shape", "planes"),
    [((40, 40, 1), (1, 40, 40)), ((3, 64, 64), (3, 64, 64)), ((7, 7, 20), (20, 7, 7)), ((7, 9), (1, 7, 9))],
)
def test_images_of_either_layout_become_planes_in_the_unit_range(shape, planes):
    policy = q_policy(spaces.Box(0, 255, shape, np.uint8))
    obs = policy.preprocess({"obs": torch.full((2, *shape), 255, dtype=torch.uint8)})
    assert torch.equal(obs["obs"], torch.ones(2, *planes))
    assert policy.network(obs).shape == (2, 2)


def test_normalising_statistics_are_weighted_and_travel_with_the_weights():
    learner, worker = (q_policy(spaces.Box(-np.inf, np.inf, (1,)), normalize_obs=True) for _ in range(2))
    learner.preprocess.observe({"obs": torch.tensor([[1e4], [9e9]])}, torch.tensor([1, 0]))
    learner.preprocess.observe({"obs": torch.tensor([[1e4 + 5]])}, torch.tensor([4]))
    weights = learner.weights(1)
    learner.preprocess.observe({"obs": torch.tensor([[0.0]])}, torch.tensor([9]))  # Weights are a copy.
    for array in weights.arrays.values():
        array.flags.writeable = False
    worker.load(weights)
    assert encoded(worker, [1e4 + 10]) == pytest.approx([(10 - 4) / 2])


@pytest.mark.parametrize(("space", "expected"), [
    (spaces.Discrete(3, start=-1), [-1, 0, 1]),
    (spaces.Discrete(1, start=2), [2]),
    (spaces.MultiBinary(2), [[0, 0], [0, 1], [1, 0], [1, 1]]),
    (spaces.MultiDiscrete([1, 2], start=[4, -2]), [[4, -2], [4, -1]]),
])  # fmt: skip
def test_indices_cover_a_discrete_space(space, expected):
    actions = q_policy(action=space).to_env(np.arange(len(expected)))
    assert (actions.tolist(), actions.dtype) == (expected, space.dtype)


@pytest.mark.parametrize(("space", "expected"), [
    (spaces.Box(0, 1, ()), [0, 0.75, 1]),
    (spaces.Box(np.array([-1.0, 3]), np.array([7.0, 3]), dtype=np.float64), [[-1, 3], [5, 3], [7, 3]]),
    (spaces.Box(0, 9, (1, 1), np.int32), [[[0]], [[7]], [[9]]]),
])  # fmt: skip
def test_box_actions_are_scaled_for_each_dimension(space, expected):
    policy = GaussianPolicy(describe(spaces.Discrete(2), space), SACSettings(hidden=()))
    actions = policy.to_env(np.outer([-1, 0.5, 1], np.ones(policy.action_size)).astype(np.float32))
    assert (actions.tolist(), actions.dtype) == (expected, space.dtype)


def test_infinite_action_bounds_are_refused():
    with pytest.raises(ConfigError, match="infinite bounds"):
        GaussianPolicy(describe(spaces.Discrete(2), spaces.Box(0, np.inf, (1,))), SACSettings())


def test_layer_norm_makes_values_blind_to_the_first_layers_scale():
    for layer_norm in (True, False):
        policy = q_policy(layer_norm=layer_norm, hidden=(16,))
        before = policy.network({"obs": torch.eye(2)})
        for parameter in policy.network.torso.linears.parameters():
            parameter.data *= 10
        assert torch.allclose(policy.network({"obs": torch.eye(2)}), before, atol=1e-3) == layer_norm


def test_a_feature_that_has_been_constant_keeps_later_values_apart():
    policy = q_policy(spaces.Box(-np.inf, np.inf, (2,)), normalize_obs=True)
    policy.preprocess.observe({"obs": torch.tensor([[0, 0.3]] * 3)}, torch.tensor([1, 0.1, 0.7]))
    assert encoded(policy, [0.0001, 1.3]) == pytest.approx([0.0001, 1])


def test_a_torso_is_an_ordinary_module():
    torso, obs = Torso({"obs": (2,)}, DQNSettings(hidden=(4, 3))), {"obs": torch.ones(5, 2)}
    seen = []
    torso.linears[0].register_forward_hook(lambda layer, inputs, output: seen.append(output.shape))
    nn.utils.spectral_norm(torso.linears[1])
    torso(obs).sum().backward()
    assert seen == [(5, 4)]
    assert torso.linears[1].weight_orig.grad is not None
    assert Target(torso).network(obs).shape == (5, 3)
    torso.norms[1] = nn.Threshold(np.inf, 7.0)
    assert torso(obs).unique().tolist() == [7]


class SharedGradient(nn.Module):
    """Autograd hands both parameters the very same tensor."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Parameter(torch.randn(2, 3, 5, 5)) for _ in range(2))

    def forward(self, x):
        return (self.first + self.second) * x


@pytest.mark.parametrize(
    "make", [lambda: nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), SharedGradient]
)
def test_adam_steps_as_torchs_does(make):
    torch.manual_seed(0)
    ours = make()
    theirs = copy.deepcopy(ours)
    our_adam, their_adam = Adam(ours.parameters(), 0.1, 0.5), torch.optim.Adam(theirs.parameters(), 0.1)
    for scale in 1, 100, 0.01:
        x = scale * torch.randn(2, 3, 5, 5)
        our_adam.minimize(ours(x).square().mean())
        their_adam.zero_grad()
        theirs(x).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 0.5)
        their_adam.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=1e-4)
