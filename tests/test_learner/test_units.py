"""The unit of reward, the scale of pictures, and the pull towards recorded actions, by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

import apex
from actors.envs.reading.spaces import describe
from learner.algorithms.dqn import DQN
from learner.algorithms.imitation import cloning_loss, conservative_loss, strength
from learner.algorithms.mdqn import MDQN
from learner.exploration import Stage
from learner.networks.parts import Parts
from learner.networks.reward_scale import RewardScale
from learner.state import State
from replay_service.data.window import Window
from test_learner.test_losses import STEPS, batch, fill, make, steady_sac


def observed(*blocks):
    scale = RewardScale(Window(0.5, 2))
    for reward, n_step, weight in blocks:
        scale.observe(tensor(reward), tensor(n_step), tensor(weight))
    return scale


@pytest.mark.parametrize(("blocks", "unit"), [
    ([([0.0, 0.0], [1, 1], [1, 1])], 1),  # Nothing is known yet.
    ([([6.0, -4.0, 99.0, 99.0], [2, 1, 0, 1], [1, 1, 1, 0])], math.sqrt((9 + 16) / 2)),
    ([([3.0, 1.0], [1, 1], [0.25, 0.75])], math.sqrt(3)),
    ([([1.0], [1], [1]), ([7.0], [1], [1])], 5),
    ([([7.0], [1], [1]), ([1.0], [1], [1])], 7),  # It never falls.
    ([([50.0] + [0.0] * 999, [1] * 1000, [1] * 1000)], 5),  # A tenth of a rare reward.
    ([([[3.0, 4.0], [9.0, 9.0]], [[1, 1], [1, 1]], [1, 0])], math.sqrt(12.5)),  # Sequences.
])  # fmt: skip
def test_the_unit_of_reward(blocks, unit):
    assert float(observed(*blocks).unit) == pytest.approx(unit)


@pytest.mark.parametrize(("reward", "unit"), [(0.0, 50), (6.0, 50), (4.0, 4), (70.0, 70)])
def test_a_warm_start_keeps_the_unit_unless_it_is_far_too_large(reward, unit):
    scale = observed(([50.0], [1], [1]))
    scale.inherit()
    assert scale.scaled_in_worker(np.array([5.0]), 1).tolist() == [0.1]
    scale.observe(tensor([reward]), tensor([1]), tensor([1]))
    assert float(scale.unit) == unit


def test_a_worker_allows_for_a_reward_that_the_learner_has_not_seen():
    scale = observed(([2.0], [1], [1]))
    assert scale.scaled_in_worker(np.array([1.0, 4.0]), 1).tolist() == [0.5, 2]
    assert scale.scaled_in_worker(np.array([1.0, -40.0]), 1).tolist() == [0.25, -10]
    assert RewardScale(Window(0.5, 2)).scaled_in_worker(np.zeros(2), 1).tolist() == [0, 0]


@pytest.mark.parametrize(("is_on", "error", "q_mean"), [(True, 8 / 4 - 1, 4), (False, 8 - 1, 1)])
def test_dqn_learns_in_the_unit_and_reports_values_in_the_environments(is_on, error, q_mean):
    dqn = make(DQN, dueling=False, scale_rewards=is_on)
    fill(dqn.online, [1, 2], [0, 0])
    dqn.policy.reward_scale.observe(tensor([4.0]), tensor([1]), tensor([1]))
    priority, metrics = dqn.update(batch([1], [2], [0], reward=[8], discount=[0], weight=[1]))
    assert (priority.item(), metrics["q_mean"]) == (error, q_mean)


def test_a_fixed_temperature_is_in_the_environments_unit():
    """Rewards and temperature, both four times as large, give the same errors in a unit of 4."""
    plain, larger = steady_sac(priority="td"), steady_sac(priority="td", temperature=2)
    larger.policy.reward_scale.observe(tensor([4.0]), tensor([1]), tensor([1]))
    steps = batch(**STEPS, weight=[1, 1, 1])
    priority, metrics = larger.update(replace(steps, reward=4 * steps.reward))
    assert priority.tolist() == pytest.approx(plain.update(steps)[0].tolist())
    assert metrics["temperature"] == pytest.approx(2)


@pytest.mark.parametrize(("scaling", "widths"), [("auto", [255, 8, 8, 10]), ("bounds", [255] * 4)])
def test_a_picture_is_scaled_by_its_largest_value_so_far(scaling, widths):
    spec = describe(spaces.Box(0, 255, (5, 5, 3), np.uint8), spaces.Discrete(2))
    preprocess = make(DQN, spec, normalize_obs=scaling).policy.preprocess
    for largest, width in zip([0, 8, 3, 10], widths, strict=True):
        preprocess.observe({"obs": torch.full((1, 5, 5, 3), largest, dtype=torch.uint8)}, torch.ones(1))
        ones = {"obs": torch.ones(1, 5, 5, 3, dtype=torch.uint8)}
        assert float(preprocess(ones)["obs"].max()) == pytest.approx(1 / width)


def picture_of(*pixels, side=36):
    """A row of pictures that are 100 all over, but for their first pixel."""
    pictures = torch.full((len(pixels), side, side, 1), 100, dtype=torch.uint8)
    pictures[:, 0, 0, 0] = tensor(pixels)
    return {"obs": pictures}


def picture_preprocessing(algorithm, low=0, side=36, **settings):
    spec = describe(spaces.Box(low, 255, (side, side, 1), np.uint8), spaces.Discrete(2))
    return make(algorithm, spec, **settings).policy.preprocess


@pytest.mark.parametrize("low", [0, 50])
def test_a_centred_picture_holds_only_what_differs_from_each_pixels_weighted_mean(low):
    preprocess = picture_preprocessing(MDQN, low)
    assert preprocess(picture_of(low))["obs"][0, 0, 0, 0] == 0
    preprocess.observe(picture_of(60), torch.zeros(1))
    preprocess.observe(picture_of(200, 70, 100), tensor([1.0, 0.0, 1.0]))
    preprocess.observe(picture_of(50), tensor([2.0]))
    first, *others = preprocess(picture_of(130))["obs"].flatten().tolist()
    assert first == pytest.approx((130 - 100) / (200 - low))
    assert others == pytest.approx([0] * (36 * 36 - 1), abs=1e-6)


def test_the_background_is_taken_from_all_parts_of_a_large_block():
    preprocess = picture_preprocessing(MDQN)
    preprocess.observe(picture_of(*[0] * 320, *[200] * 320), torch.ones(640))
    assert float(preprocess(picture_of(100))["obs"].abs().max()) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("algorithm", "settings", "background"), [
    (MDQN, {}, 0),
    (MDQN, {"center_images": False}, 1),
    (MDQN, {"normalize_obs": "raw"}, 100),
    (MDQN, {"encoder": "apex:ResidualEncoder"}, 1),
    (MDQN, {"encoder": "apex:ResidualEncoder", "center_images": True}, 0),
    (DQN, {}, 1),
    (DQN, {"center_images": True}, 0),
])  # fmt: skip
def test_pictures_are_centred_only_where_nothing_expects_plain_pixels(algorithm, settings, background):
    preprocess = picture_preprocessing(algorithm, **settings)
    preprocess.observe(picture_of(100), torch.ones(1))
    assert preprocess(picture_of(100))["obs"].unique().tolist() == [background]


@pytest.mark.parametrize(("settings", "background"), [({}, 1), ({"center_images": True}, 0)])
def test_a_small_grid_is_centred_only_on_request(settings, background):
    preprocess = picture_preprocessing(MDQN, side=35, **settings)
    preprocess.observe(picture_of(100, side=35), torch.ones(1))
    assert preprocess(picture_of(100, side=35))["obs"].unique().tolist() == [background]


@pytest.mark.parametrize("space", [spaces.Box(0, 1, (3,)), spaces.Box(-np.inf, np.inf, (5, 5, 1))])
def test_centring_is_refused_where_there_is_nothing_to_centre(space):
    with pytest.raises(apex.ConfigError, match="center_images has no effect"):
        make(MDQN, describe(space, spaces.Discrete(2)), center_images=True)


def test_a_bright_channel_does_not_dim_the_others():
    spec = describe(spaces.Box(0, 255, (5, 5, 3), np.uint8), spaces.Discrete(2))
    preprocess = make(DQN, spec).policy.preprocess
    picture = torch.ones(1, 5, 5, 3, dtype=torch.uint8)
    picture[0, 0, 0] = tensor([255, 4, 1])
    preprocess.observe({"obs": picture}, torch.ones(1))
    assert preprocess({"obs": picture})["obs"][0, :, 1, 1].tolist() == pytest.approx([1 / 255, 1 / 4, 1])


def test_only_recorded_actions_are_raised_and_only_over_legal_ones():
    steps = replace(
        batch([0] * 3, [0] * 3, [0] * 3, [0] * 3, [0] * 3, [1] * 3), recorded=tensor([1, 1, 0]) > 0
    )
    all_q = tensor([[1.0, 3.0, 4.0]] * 3).log()
    obs = {"obs/action_mask": tensor([[1, 1, 1], [1, 1, 0], [1, 1, 1]])}
    assert conservative_loss(
        steps, Parts(all_q.shape[1:]), all_q, all_q[:, 0], obs
    ).exp().tolist() == pytest.approx([8, 4, 1])


@pytest.mark.parametrize(("q", "scale"), [([-4.0, 6.0], 5), ([0.0, 0.1], 1)])
def test_the_distance_from_a_recorded_action_counts_in_the_units_of_the_values(q, scale):
    steps = batch([0, 0], [0, 0], [[1.0, 0.0]] * 2, [0, 0], [0, 0], [1, 1])
    steps = replace(steps, recorded=tensor([True, False]))
    assert cloning_loss(steps, torch.zeros(2, 2), tensor(q)).tolist() == pytest.approx([0.5 * 1.6 * scale, 0])


def test_the_pull_fades_as_the_recorded_actions_come_to_vary_like_uniform_ones():
    assert strength(tensor([0, 1 / 6, 1 / 3, 1])).tolist() == pytest.approx([1, 0.75, 0, 0])


@pytest.mark.parametrize(("settings", "count", "chances"), [
    ({}, 1, [0.4 ** (1 + 7 * 3 / 11)]),
    ({}, 2, [0.4 ** (1 + 7 * 7 / 11), 0.9]),
    ({"algo.epsilon": 0.5}, 2, [0.5, 0.5**8]),
    ({"algo.epsilon": 0.5, "algo.epsilon_spread": 50}, 2, [0.5, 0.5**51]),
    ({"algo.epsilon": 0.1}, 1, [0.1]),
    ({"algo.epsilon_spread": 0}, 2, [0.4, 0.9]),
])  # fmt: skip
def test_mdqn_explores_neither_always_nor_never(settings, count, chances):
    config = apex.load_config(None, {"env.id": "CartPole-v1", "algo.name": "mdqn"} | settings)
    assert config.algo.explorer().assign(count, Stage(0, False, False)).epsilons.tolist() == pytest.approx(
        chances
    )


class OwnImitation(apex.Algorithm):
    class Settings(apex.AlgoSettings):
        imitation: float = 0.1

    Policy = DQN.Policy


def test_an_algorithms_own_key_called_imitation_needs_no_dataset():
    settings = {"env.id": "CartPole-v1", "algo.name": f"{__name__}:OwnImitation", "algo.imitation": 0.5}
    assert apex.load_config(None, settings).to_dict()["algo"]["imitation"] == 0.5


def test_the_predictor_of_recorded_actions_is_saved_and_a_resume_may_add_or_drop_it():
    steps = replace(batch(**STEPS, weight=[1, 1, 1]), recorded=tensor([True] * 3))
    first, second, without = (steady_sac(imitation=weight) for weight in (1, 1, 0))
    first.update(steps)
    State(second).restore(saved := State(first).capture())
    assert second.cloning.error == first.cloning.error > 0
    assert second.cloning.optimizer.state_dict()["step"] == 1
    State(without).restore(saved)
    State(second).restore(State(steady_sac()).capture())
    assert without.cloning is None and second.cloning is not None


def test_a_copy_of_the_policy_is_restored_from_format_1():
    sac = steady_sac()
    sac.slow = apex.Target(sac.policy)
    saved = {key: values + 0 for key, values in State(sac).capture().items() if ".level." not in key}
    State(sac).restore(saved)
    assert (
        sac.slow.network.reward_scale.level.awaits_centre,
        sac.policy.reward_scale.level.awaits_centre,
    ) == (0, 1)
