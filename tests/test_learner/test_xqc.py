"""XQC's parts against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

import apex
from actors.envs.reading.spaces import describe
from actors.lasting_noise import LastingNoise
from learner.algorithms.xqc import XQC, project
from learner.networks.categorical_critics import BatchNorm
from test_learner.test_losses import CONTINUOUS, batch, make


def test_a_return_is_shared_between_its_two_bins_and_clipped_to_the_outer_ones():
    """The bins are -5, 0 and 5."""
    returns = tensor([[-9.0, 1.0, 5.0], [0.0, 0.0, 9.0]])
    chances = tensor([[0.2, 0.5, 0.3], [0.5, 0.25, 0.25]])
    torch.testing.assert_close(project(returns, chances), tensor([[0.2, 0.4, 0.4], [0, 0.75, 0.25]]))


def test_the_target_is_the_lower_critics_distribution_with_the_entropy_bonus():
    # The bins are -5, 0 and 5, and a reward counts for 2.5 * (1 - 0.9) = 0.25.
    xqc = make(XQC, CONTINUOUS, bins=3, gamma=0.9, initial_temperature=0.5, lr=1e-9)
    for critics, chances in [
        (xqc.critics, [[0.25, 0.5, 0.25], [0.1, 0.1, 0.8]]),  # The means are 0 and 3.5.
        (xqc.target.network, [[0.1, 0.1, 0.8], [0.5, 0.25, 0.25]]),
    ]:
        critics.last_weight.data.zero_()
        critics.last_bias.data.copy_(tensor(chances).log()[:, None])
    xqc.policy.sample = lambda obs, noise: (noise.clone().requires_grad_(), -2 * torch.ones(len(noise)))
    priority, metrics = xqc.update(
        batch([1, 2], [3, 4], [[0.0], [1.0]], reward=[8, -4], discount=[0.5, 0], weight=[1, 0.5])
    )
    # The first sample's returns are 2 + 0.5 * (bin + 1): 0, 2.5 and 5. The second's is -1.
    targets = np.array([[0, 0.625, 0.375], [0.2, 0.8, 0]])
    losses = -targets @ np.log([[0.25, 0.5, 0.25], [0.1, 0.1, 0.8]]).T
    assert metrics["loss"] == pytest.approx((losses[0].sum() + 0.5 * losses[1].sum()) / 2, rel=1e-5)
    assert priority.tolist() == pytest.approx([4 * 1.875, 4 * 4.5], rel=1e-5)
    assert metrics["actor_loss"] == pytest.approx(0.5 * -2 - 0, abs=1e-5)
    assert metrics["entropy"] == 2


def test_the_largest_reward_fits_into_the_bins_without_any_discounting():
    xqc = make(XQC, CONTINUOUS, gamma=0)
    assert 10 * xqc.reward_factor == xqc.values[-1]


def test_the_actor_trains_on_both_agents_of_a_synchronized_pair():
    xqc = make(XQC, CONTINUOUS)
    zeros = [0] * 201
    rows = xqc._one_of_each_pair(batch(zeros, zeros, [[0.0]] * 201, zeros, zeros, zeros))
    assert (rows // 2).tolist() == list(range(101))
    assert 35 < (rows % 2).sum() < 65
    assert rows.max() == 200


def test_batch_normalisation_uses_the_batch_or_the_running_statistics_as_asked():
    norm, x = BatchNorm(1, 1), tensor([[[1.0], [5.0]]])
    assert norm(x, running=False).flatten().tolist() == pytest.approx([-1, 1], rel=1e-4)
    mean, deviation = 0.01 * 3, math.sqrt(0.99 + 0.01 * 4)
    for _ in range(2):  # This leaves the statistics as they are.
        assert norm(x, running=True).flatten().tolist() == pytest.approx(
            [(1 - mean) / deviation, (5 - mean) / deviation], rel=1e-4
        )


def test_the_first_layer_is_centred_by_its_inputs_so_its_norm_keeps_no_mean_of_rounding():
    xqc = make(XQC, CONTINUOUS, hidden=(4, 3))
    first, second = xqc.critics.norms
    means = []
    first.register_forward_hook(lambda norm, inputs, outputs: means.append(outputs.detach().mean(dim=1)))
    xqc.critics({"obs": tensor([[1.0], [2.0], [7.0]])}, tensor([[0.3], [1.0], [0.9]]))
    torch.testing.assert_close(means[0], torch.zeros(2, 4))
    assert not first.mean.any()
    assert second.mean.all()


def test_hidden_weights_have_length_one_after_an_update():
    xqc = make(XQC, CONTINUOUS, hidden=(4, 3), lr=0.5)
    before = xqc.critics.weights[1].detach().clone()
    xqc.update(batch([1, 2], [3, 4], [[0.0], [1.0]], [2, -1], [0.5, 0], [1, 1]))
    assert not torch.allclose(before, xqc.critics.weights[1], atol=0.01)
    for weight, width in zip(xqc.critics.weights, (4, 3), strict=True):
        torch.testing.assert_close(weight.norm(dim=1), torch.ones(2, width))


def test_unscaled_rewards_are_refused():
    with pytest.raises(apex.ConfigError, match=r"algo\.scale_rewards: xqc's bins hold only scaled rewards"):
        apex.load_config(None, {"env.id": "Pendulum-v1", "algo.name": "xqc", "algo.scale_rewards": False})


def test_lasting_noise_is_standard_normal_and_resembles_its_past():
    noise = LastingNoise(np.random.default_rng(0), 16)  # Its parts keep 0, 3/4 and 15/16.
    draws = [noise.standard_normal((20_000, 2)) for _ in range(9)]
    assert [draws[0].std(), draws[8].std()] == pytest.approx([1, 1], abs=0.02)
    for lag in 1, 8:
        expected = (0.75**lag + (15 / 16) ** lag) / 3
        assert (draws[0] * draws[lag]).mean() == pytest.approx(expected, abs=0.02)
    assert (draws[0][:, 0] * draws[0][:, 1]).mean() == pytest.approx(0, abs=0.02)


def test_lasting_noise_stays_with_its_lane_when_lanes_take_turns():
    noise = LastingNoise(np.random.default_rng(0), 16)
    draws = []
    for lanes in [0, 1], [2], [1]:
        noise.lanes = np.array(lanes)
        draws.append(noise.standard_normal((len(lanes), 20_000)))
    expected = (0.75 + 15 / 16) / 3
    assert (draws[0] * draws[2]).mean(axis=1) == pytest.approx([0, expected], abs=0.03)
    assert (draws[1] * draws[2]).mean() == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(("dimensions", "steps"), [(1, 64), (2, 8), (3, 2), (4, 1), (17, 1)])
def test_the_more_dimensions_an_action_has_the_shorter_its_noise_lasts(dimensions, steps):
    spec = describe(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (dimensions,)))
    assert make(XQC, spec).policy.lasting_noise_steps == steps


@pytest.mark.parametrize(
    ("dimensions", "noise_steps", "lasts"),
    [(1, "auto", True), (4, "auto", False), (1, 1, False), (4, 64, True)],
)
def test_an_exploring_agents_actions_last_if_they_are_few_or_it_is_asked(dimensions, noise_steps, lasts):
    spec = describe(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (dimensions,)))
    agent = apex.Agent(make(XQC, spec, noise_steps=noise_steps).policy, seed=0)
    low, high = (0.5, 0.8) if lasts else (-0.1, 0.1)
    first, second = (agent.act(np.zeros((2000, 1)), explore=True)[:, 0] for _ in range(2))
    assert low < np.corrcoef(first, second)[0, 1] < high


def test_a_return_of_nan_spoils_the_target_and_is_no_index_error():
    assert project(torch.full((1, 5), torch.nan), torch.full((1, 5), 0.2)).isnan().any()
