"""The level of rewards, wild rewards and wild readings: by hand, and as seeded properties."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from learner.networks.older_weights import completed
from learner.networks.reward_scale import RewardScale
from learner.networks.vector_scale import VectorScale
from replay_service.data.leaf import Leaf
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.window import Window


def seen_in(rewards, ends=()):
    """One step for each reward. `ends` are the lengths of episodes that terminated; all others last ten."""
    lengths = np.array([*ends, *[10] * (len(rewards) - len(ends))])
    return SeenRewards.of_steps(np.array(rewards, np.float32), np.arange(len(rewards)) < len(ends), lengths)


def observe(scale, rewards, ends=()):
    ones = torch.ones(len(rewards), dtype=torch.int64)
    scale.observe(tensor(rewards, dtype=torch.float32), ones, ones, seen_in(rewards, ends))
    return scale


def after(rewards, ends=()):
    return observe(RewardScale(Window(0.5, 2)), rewards, ends)


def scaled(scale, reward, n_step=1):
    return float(scale.level.centred(tensor(float(reward)), tensor(n_step)) / scale.unit)


USUAL = [99.0, 101.0] * 50


def test_a_constant_comes_off_each_step_of_a_return_and_goes_back_onto_the_values():
    scale = after(USUAL)
    assert (scale.level.centre, scale.unit) == (100, 1)
    assert scaled(scale, 101 + 0.5 * 99, n_step=2) == 1 - 0.5
    assert scale.scaled_in_worker(np.array([101 + 0.5 * 99]), np.array([2])).tolist() == [0.5]
    assert scale.unscaled(tensor(3.0)) == 3 + 100 / (1 - 0.5)


def test_where_all_episodes_terminate_alike_a_value_gets_back_only_the_steps_that_are_left():
    scale = after(USUAL, ends=[10, 10])
    left = np.mean([sum(0.5**k for k in range(steps)) for steps in range(1, 11)])
    assert float(scale.unscaled(tensor(0.0))) == pytest.approx(100 * left)


def test_the_centre_stands_still_until_an_episode_ends_early_and_is_then_zero_for_good():
    scale = observe(after(USUAL), [101.0, 103.0] * 50)
    assert scale.level.centre == 100
    assert observe(scale, USUAL, ends=[9]).level.centre == 0
    assert observe(scale, [90.0, 95.0] * 50).level.centre == 0


def test_rewards_are_centred_once_they_vary_and_the_unit_then_starts_again():
    scale = after([100.0] * 100)
    assert (scale.level.centre, scale.unit) == (0, 100)
    assert (observe(scale, [99.0, 99.0, 103.0, 103.0] * 25).level.centre, scale.unit) == (101, 2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("times", [1, 3])
def test_a_wild_reward_is_capped_and_leaves_the_unit_alone(sign, times):
    scale = observe(after(USUAL), USUAL + [sign * 1e6] * times)
    assert (scale.unit, scale.level.wild) == (1, times)
    assert scaled(scale, sign * 1e6) == sign * 30


def test_a_reward_counts_in_full_once_its_like_has_come_four_times():
    scale = observe(after(USUAL), USUAL + [-9900.0] * 4)
    assert scale.level.wild == 0
    assert scaled(scale, -9900) * float(scale.unit) == pytest.approx(-10_000)


def test_the_first_reward_of_a_sparse_task_is_not_wild():
    scale = after([0.0] * 999 + [5.0])
    assert (scaled(scale, 5), scale.level.wild) == (10, 0)


def test_a_wild_reward_before_the_first_real_ones_is_forgotten_with_them():
    scale = after([0.0] * 999 + [-1e5], ends=[3])
    assert float(observe(scale, [0.0] * 995 + [-1e5] + [1.0] * 4, ends=[3]).unit) == pytest.approx(0.1)


def test_a_gain_that_ends_an_episode_early_counts_in_full_at_once():
    scale = after([100.0] + [-0.1, 0.0] * 50, ends=[3])
    assert (scaled(scale, 100), scale.level.wild) == (10, 0)
    assert after([-100.0] + [-0.1, 0.0] * 50, ends=[3]).level.wild == 1


@pytest.mark.parametrize("ends", [(), [3]])
def test_a_warm_start_drops_a_unit_that_is_far_too_large(ends):
    scale = after([-1000.0, 1000.0] * 50, ends)
    scale.inherit()
    assert observe(scale, [-1.0, 1.0] * 50, ends).unit == 1


@pytest.mark.parametrize(("rewards", "centre"), [([100.0, 102.0], 100), ([0.0, 2.0], 1)])
def test_a_warm_start_keeps_a_centre_that_is_near(rewards, centre):
    scale = after(USUAL)
    scale.inherit()
    assert observe(scale, rewards * 50).level.centre == centre


def test_shards_together_see_what_one_would():
    rewards = np.random.default_rng(0).standard_cauchy(30).tolist()
    parts = [seen_in(rewards[:2], ends=[7]), seen_in(rewards[2:20]), SeenRewards(), seen_in(rewards[20:])]
    assert SeenRewards.together(parts) == seen_in(rewards, ends=[7])


@pytest.mark.parametrize("rewards", [USUAL, [-0.1, 0.0] * 50])
def test_weights_of_format_1_go_on_uncentred_and_in_their_unit(rewards):
    old = {name: values for name, values in after([200.0] * 9).state_dict().items() if "level" not in name}
    scale = RewardScale(Window(0.5, 2))
    scale.load_state_dict(completed(scale, old))
    assert (observe(scale, rewards).level.centre, scale.unit) == (0, 200)


@pytest.mark.parametrize("seed", range(20))
def test_any_unit_and_level_give_the_same_scaled_rewards(seed):
    rng = np.random.default_rng(seed)
    rewards = rng.normal(size=200)
    rewards[rng.integers(200)] = rng.choice([-1e6, 1e6])
    unit = 10 ** rng.uniform(-10, 10)
    changed = unit * (rewards + rng.uniform(-100, 100))
    plain, other = after(rewards.tolist()), after(changed.tolist())
    assert [scaled(other, reward) for reward in changed] == pytest.approx(
        [scaled(plain, reward) for reward in rewards], abs=1e-3
    )


def vector_scale(size):
    leaf = Leaf(kind="box", shape=(size,), dtype="float64", low=(-math.inf,), high=(math.inf,))
    return VectorScale(leaf, rows=1, scale=True, normalize=True)


def trained_on(rows, scale=None):
    scale = scale or vector_scale(rows.shape[1])
    for block in np.split(rows, 4):
        scale.observe(tensor(block), torch.ones(len(block)))
    return scale


@pytest.mark.parametrize("seed", range(20))
def test_any_scale_shift_and_rare_wild_readings_give_the_same_inputs(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(2000, 3))
    is_wild = rng.random(rows.shape) < rng.choice([0.001, 0.03])
    factor = 10 ** rng.uniform(-12, 12, 3)
    changed = factor * (np.where(is_wild, rng.choice([-1e3, 1e6]), rows) + rng.uniform(-1e6, 1e6, 3))
    inputs = trained_on(changed)(tensor(changed)).numpy()
    assert inputs[~is_wild] == pytest.approx(trained_on(rows)(tensor(rows)).numpy()[~is_wild], abs=0.1)
    assert ((abs(inputs[is_wild]) > 10) & (abs(inputs[is_wild]) <= 20)).all()


def test_rare_large_readings_stay_apart_but_not_for_weights_of_format_1():
    scale = trained_on(np.array([[-1.0], [1.0]] * 100))
    far = tensor([[-11.0], [100], [500], [1e300]], dtype=torch.float64)
    assert scale(far).ravel().tolist() == pytest.approx(
        [-10 - math.log(2), 10 + math.log(91), 10 + math.log(491), 20]
    )
    scale.load_state_dict(
        completed(scale, {name: getattr(scale, name) for name in ("centre", "spread", "moments")})
    )
    assert scale(far).ravel().tolist() == [-10, 10, 10, 10]


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_one_block_with_wild_readings_leaves_a_flag_its_scale(share):
    rows = (np.arange(20_000) % 20 == 0).astype(float)[:, None]
    block = tensor(np.where(np.arange(128)[:, None] < 128 * share, -9999.0, 0))
    scale = trained_on(rows)
    scale.observe(block, torch.ones(128))
    assert 1 < float(scale.spread) / math.sqrt(0.05 * 0.95) < 2


def test_a_rare_flag_is_no_wild_reading():
    rows = (np.arange(2000) % 100 == 0).astype(float)[:, None]
    assert float(trained_on(rows).spread) == pytest.approx(math.sqrt(0.01 * 0.99))


def test_readings_that_were_wild_count_once_they_are_common():
    rows = np.random.default_rng(0).normal(size=(2000, 1))
    scale = trained_on(rows)
    for _ in range(20):
        trained_on(1000 * rows, scale)
    assert float(scale.spread) == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize(("factors", "spreads"), [
    ([1e-3, 1e-3], [1e-3, 1e-3]),
    ([1e3, 1], [1e3, 1]),
    ([0.5, 2], [1, 1]),
    ([1e-3, 1], [1, 1]),  # A clock hardly moves in a first block.
])  # fmt: skip
def test_a_warm_start_keeps_the_statistics_that_fit(factors, spreads):
    rows = np.random.default_rng(0).normal(size=(2000, 2))
    scale = trained_on(rows)
    scale.inherit()
    assert trained_on(rows * factors, scale).spread.tolist() == pytest.approx(spreads, rel=0.05)
