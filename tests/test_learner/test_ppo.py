"""V-trace and PPO's loss, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from building import SCALAR
from learner.algorithms.ppo import PPO
from learner.algorithms.vtrace import vtrace
from learner.batch import Batch

BARE = {"hidden": (), "normalize_obs": False, "normalize_advantages": False, "entropy_weight": 0}
UNCLIPPED = {"clip": 100, "rho_clip": 100, "c_clip": 100}


def ppo_with(probabilities, value=0.0, **settings):
    """The policy and the critic give the same in every state."""
    settings = PPO.Settings(**BARE | settings)
    ppo = PPO(PPO.Policy(SCALAR, settings), settings, torch.Generator().manual_seed(0))
    choose(ppo, probabilities)
    ppo.value_head.bias.data.fill_(value)
    return ppo


def choose(ppo, probabilities):
    ppo.policy.head.linear.bias.data.copy_(tensor(probabilities).log())


def steps(action, reward, acted_with, discount=0.0, continues=None):
    count = len(action)
    obs, ones = {"obs": torch.zeros(count, 1)}, torch.ones(count)
    return Batch(
        *(obs, obs, tensor(action), tensor(reward) * ones, tensor(discount) * ones, ones, ones, False),
        continues=tensor(continues or [False] * count),
        notes={"log_prob": tensor(acted_with).log()},
    )


def judged(ppo, batch):
    rows = torch.arange(len(batch.reward))[:, None]
    with torch.no_grad():
        return rows, *ppo.targets(batch, rows)


def ascent(ppo, batch, then=None):
    """The objective's gradient at the first logit, once training has moved the policy to `then`."""
    rows, targets, _ = judged(ppo, batch)
    if then:
        choose(ppo, then)
    (gradient,) = torch.autograd.grad(ppo.loss(batch, rows, targets)[0], ppo.policy.head.linear.bias)
    return -float(gradient[0])


@given(st.integers(1, 70), st.floats(0, 1), st.sampled_from([1, 2, 10_000]), st.sampled_from([1, 3, 10_000]))
def test_with_equal_policies_it_is_gae_for_any_caps_of_one_or_more(count, lam, rho_clip, c_clip):
    rng = np.random.default_rng(count)
    td_error, discount = rng.normal(size=count), 0.9 * (rng.random(count) < 0.8)
    gae = np.zeros(count + 1)
    for t in reversed(range(count)):
        gae[t] = td_error[t] + discount[t] * lam * gae[t + 1]
    error, advantage, rho = vtrace(
        tensor(td_error), tensor(discount), torch.ones(count), lam, rho_clip, c_clip
    )
    np.testing.assert_allclose([error, advantage], [gae[:-1]] * 2, atol=1e-9)
    assert rho.tolist() == [1] * count


def test_rho_clip_caps_each_error_and_c_clip_the_trace():
    error, advantage, rho = vtrace(
        tensor([1.0, 2, 4]), tensor([0.5, 0.5, 0]), tensor([3, 0.5, 3]), lam=1, rho_clip=2, c_clip=1
    )
    assert rho.tolist() == [2, 0.5, 2]
    assert error.tolist() == [2 * 1 + 0.5 * 1 * 3, 0.5 * 2 + 0.5 * 0.5 * 8, 2 * 4]
    assert advantage.tolist() == [1 + 0.5 * 3, 2 + 0.5 * 8, 4]


@pytest.mark.parametrize("baseline", [0, 0.6, -3])
@pytest.mark.parametrize("arrives_at", [0.5, 0.55, 0.6])
def test_the_ratio_enters_once_however_it_is_split_between_lag_and_training(baseline, arrives_at):
    """The first arm pays 1, so the true gradient at (0.6, 0.4) is 0.6 x 0.4. Twice would give 0.2112."""
    ppo = ppo_with([arrives_at, 1 - arrives_at], baseline, **UNCLIPPED)
    assert ascent(ppo, steps([0, 1], [1.0, 0], [0.5, 0.5]), then=[0.6, 0.4]) == pytest.approx(0.24, abs=1e-6)


def test_the_default_cap_holds_a_ratio_at_one():
    ppo = ppo_with([0.6, 0.4], clip=100)
    assert ascent(ppo, steps([0, 1], [1.0, 0], [0.5, 0.5])) == pytest.approx(0.24 / 1.2)


def test_normalising_advantages_only_scales_the_gradient():
    batch = steps([0, 1], [1.0, 0], [0.5, 0.5])
    weighted = np.array([1.2 * 0.4, 0.8 * -0.6])
    ppo = ppo_with([0.6, 0.4], normalize_advantages=True, **UNCLIPPED)
    assert ascent(ppo, batch) == pytest.approx(0.24 / np.sqrt(np.square(weighted).mean()))


@pytest.mark.parametrize(("acted", "arrives", "then", "reward", "moves"), [
    (0.5, 0.5, 0.59, 1.0, True),
    (0.5, 0.5, 0.61, 1.0, False),
    (0.5, 0.5, 0.61, -1.0, True),
    (0.5, 0.5, 0.39, -1.0, False),
    (0.5, 0.61, 0.61, 1.0, False),  # Earlier batches have taken it that far from the actor already.
    (0.5, 0.39, 0.39, -1.0, False),
    (0.5, 0.3, 0.35, 1.0, True),
    (0.5, 0.3, 0.37, 1.0, False),  # Still below the actor's, but a full step from where this batch began.
])  # fmt: skip
def test_the_clip_holds_the_policy_near_both_the_actor_and_its_own_start(acted, arrives, then, reward, moves):
    gradient = ascent(ppo_with([arrives, 1 - arrives]), steps([0], [reward], [acted]), [then, 1 - then])
    assert np.sign(gradient) == reward * moves


def test_the_loss():
    ppo = ppo_with([0.5, 0.5], 1, gae_lambda=0.5, entropy_weight=0.1, rho_clip=1, c_clip=1)
    batch = steps([0, 1, 0], [2.0, 0, 3], [0.5, 1, 0.25], [0.5, 0.5, 0], [True, False, False])
    rows, targets, metrics = judged(ppo, batch)
    # Errors are 1.5, -0.5 (cut, so it bootstraps) and 2 (terminal); the ratios are 1, 0.5 and 2.
    errors = np.array([1.5 + 0.25 * -0.25, 0.5 * -0.5, 2])
    assert targets.advantage.tolist() == errors.tolist()
    assert (metrics["capped_share"], metrics["value_mean"]) == (pytest.approx(1 / 3), 1)

    choose(ppo, [0.55, 0.45])
    surrogate = (1.1 * errors[0] + 1.6 * errors[1] + 0.6 * errors[2]) / 3  # The last two are clipped.
    value_loss = np.square(1 - (1 + errors - errors.mean()) / errors.std()).mean()
    entropy = -(0.55 * math.log(0.55) + 0.45 * math.log(0.45))
    loss, *_, clipped = ppo.loss(batch, rows, targets)
    assert clipped.tolist() == [False, True, True]
    assert loss.item() == pytest.approx(0.5 * value_loss - surrogate - 0.1 * entropy, abs=1e-5)


def test_a_batch_is_judged_once_and_every_epoch_trains_on_that_result(monkeypatch):
    ppo, made, used = ppo_with([0.5, 0.5], epochs=3, minibatch_size=2), [], []
    targets, loss = ppo.targets, ppo.loss
    monkeypatch.setattr(ppo, "targets", lambda *args: (made.append(targets(*args)), made[-1])[1])
    monkeypatch.setattr(ppo, "loss", lambda *args: (used.append(args[2]), loss(*args))[1])
    ppo.update(steps([0, 1, 0, 1], [1.0, 0, 1, 0], [0.5] * 4))
    assert (len(made), len(used)) == (1, 6)
    assert all(tensor is made[0][0] for tensor in used)
