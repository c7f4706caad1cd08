"""Each loss against values worked out by hand, on networks with no hidden layer."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

from actors.envs.reading.spaces import describe
from building import SCALAR
from learner.algorithms.dqn import DQN
from learner.algorithms.mdqn import MDQN
from learner.algorithms.r2d2 import R2D2
from learner.algorithms.sac import SAC
from learner.algorithms.value_rescaling import squash, unsquash
from learner.batch import Batch
from learner.optimizer import Adam

CONTINUOUS = describe(spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,)))


def make(algorithm, spec=SCALAR, **settings):
    torch.manual_seed(0)
    settings = algorithm.Settings(**{"hidden": (), "normalize_obs": False} | settings)
    return algorithm(algorithm.Policy(spec, settings), settings, torch.Generator().manual_seed(0))


def fill(module, *values):
    for parameter, value in zip(module.parameters(), values, strict=True):
        parameter.data.copy_(tensor(value).reshape(parameter.shape))


def batch(obs, next_obs, action, reward, discount, weight, prioritized=True):
    obs, next_obs = ({"obs": tensor(values, dtype=torch.float32)[:, None]} for values in (obs, next_obs))
    reward, discount, weight = (tensor(values, dtype=torch.float32) for values in (reward, discount, weight))
    ones, third = torch.ones(len(reward), dtype=torch.int64), len(reward) // 3
    thirds = (third, len(reward) - 2 * third, third)
    return Batch(obs, next_obs, tensor(action), reward, discount, ones, weight, prioritized, parts=thirds)


@pytest.mark.parametrize(
    ("double", "errors", "loss"),
    # Online Q = (x, 2x) and target Q = (5x, 3x), so at x = 2 the online choice is worth 6, and the best 10.
    [
        (True, [1 + 0.5 * 6 - 1, 0.5], (4.5 + 0.5 * 0.125) / 2),
        (False, [1 + 0.5 * 10 - 1, 0.5], (12.5 + 0.5 * 0.125) / 2),
    ],
)
def test_dqn(double, errors, loss):
    dqn = make(DQN, double=double, dueling=False)
    fill(dqn.online, [1, 2], [0, 0])
    fill(dqn.target.network, [5, 3], [0, 0])
    priority, metrics = dqn.update(
        batch([1, 1], [2, 2], [0, 1], reward=[1, 1.5], discount=[0.5, 0], weight=[1, 0.5])
    )
    assert priority.tolist() == errors
    assert metrics["loss"] == loss


@pytest.mark.parametrize(("masked", "penalties"), [(False, [0, 0.5, 1]), (True, [0, 0, 0])])
def test_mdqn_takes_a_clipped_disadvantage_off_the_target(masked, penalties):
    """Online Q = (x, 2x) and target Q = (5x, 3x), so the second action is worse by 2x, if both are legal."""
    mdqn = make(MDQN, dueling=False, munchausen=0.8)
    fill(mdqn.online, [1, 2], [0, 0])
    fill(mdqn.target.network, [5, 3], [0, 0])
    steps = batch([1, 0.25, 9], [2] * 3, [0, 1, 1], reward=[1] * 3, discount=[0.5] * 3, weight=[1] * 3)
    if masked:
        steps.obs["obs/action_mask"] = tensor([[1, 0], [0, 1], [0, 1]])
    assert mdqn.td_target(steps).tolist() == pytest.approx([4 - 0.8 * penalty for penalty in penalties])


def test_a_dueling_head_adds_centred_advantages_to_the_value():
    dqn = make(DQN)
    fill(dqn.online, [10, 1, 5], [0, 0, 0])
    assert dqn.online({"obs": torch.ones(1, 1)}).tolist() == [[10 + 1 - 3, 10 + 5 - 3]]


def test_the_target_is_copied_every_target_every_updates():
    dqn, copied = make(DQN, target_every=3), []
    for _ in range(6):
        dqn.update(batch([1], [2], [0], [1], [0.5], [1]))
        dqn.after_update()
        copied.append(all(map(torch.equal, dqn.online.parameters(), dqn.target.network.parameters())))
    assert copied == [False, False, True] * 2


def test_the_ladder_of_exploration_rates():
    assert DQN.Settings().epsilons(8, False) == pytest.approx([0.4**power for power in range(1, 9)])
    assert DQN.Settings(epsilon=0.5, epsilon_spread=2).epsilons(3, True).tolist() == [0.5, 0.25, 0.125]
    assert DQN.Settings().epsilons(1, False).tolist() == [0.4]


@pytest.mark.parametrize("clip", [None, 0.1])
def test_adam_matches_torchs_own(clip):
    mine, theirs = (
        [torch.ones(2, 3, requires_grad=True), torch.ones(3, requires_grad=True)] for _ in range(2)
    )
    ours, reference = Adam(mine, 0.1, clip), torch.optim.Adam(theirs, 0.1)
    for step in range(5):
        x = torch.randn(4, 3, generator=torch.Generator().manual_seed(step)) * 3**step
        ours.minimize(((x * mine[1]) @ mine[0].T).sin().sum())
        reference.zero_grad()
        ((x * theirs[1]) @ theirs[0].T).sin().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs, clip or math.inf)
        reference.step()
    torch.testing.assert_close(mine, theirs, atol=1e-4, rtol=1e-4)


def test_the_squashed_gaussians_density_integrates_as_a_change_of_variable():
    sac = make(SAC, CONTINUOUS)
    fill(sac.policy.network, [0, 0], [0.5, math.log(2)])
    action, log_density = sac.policy.sample({"obs": torch.zeros(2, 1)}, tensor([[0.25], [100.0]]))
    assert action[0].item() == pytest.approx(math.tanh(1))
    normal = math.exp(-(0.25**2) / 2) / (2 * math.sqrt(2 * math.pi))
    assert log_density[0].item() == pytest.approx(math.log(normal / (1 - math.tanh(1) ** 2)), rel=1e-5)
    assert log_density.isfinite().all()


def steady_sac(**settings):
    """Critics (x, 2x) with targets (3x, 4x). The log-density of every action is -1."""
    sac = make(SAC, CONTINUOUS, **{"lr": 1e-9, "temperature": 0.5} | settings)
    fill(sac.critics, [1, 0, 2, 0], [0, 0])
    fill(sac.target.network, [3, 0, 4, 0], [0, 0])
    sac.policy.sample = lambda obs, noise: (noise.clone().requires_grad_(), -torch.ones(len(noise)))
    return sac


# The soft values after the first two steps are 3 + 0.5. So the targets are 2.75, 1 and 13,
# and the two critics' errors are (1.75, 0.75), (-1, -3) and (10, 7).
STEPS = {
    "obs": [1, 2, 3],
    "next_obs": [1, 1, 1],
    "action": [[0.0]] * 3,
    "reward": [1, 1, 13],
    "discount": [0.5, 0, 0],
}
ACTOR_LOSSES = [-0.5 - 1, -0.5 - 2, -0.5 - 3]


@pytest.mark.parametrize(("weight", "prioritized"), [([1, 1, 1], False), ([1, 0.5, 0.25], True)])
def test_sac_under_uniform_replay_and_plain_td_priority(weight, prioritized):
    sac = steady_sac(priority="td" if prioritized else "la3p")
    priority, metrics = sac.update(batch(**STEPS, weight=weight, prioritized=prioritized))
    assert priority.tolist() == [1.75, 3, 10] if prioritized else priority is None
    squares = [1.75**2 + 0.75**2, 1 + 9, 100 + 49]
    assert metrics["loss"].item() == pytest.approx(np.dot(weight, squares) / 6)
    assert metrics["actor_loss"].item() == pytest.approx(np.average(ACTOR_LOSSES, weights=weight))


# With weights (1, 0.5, 0.075) the mean error is 4 / 1.575; a floor of 0.7875 of that is 2.
# Huber's loss at that threshold, summed over both critics:
HUBER = [(1.75**2 + 0.75**2) / 2, 0.5 + 2 * (3 - 1), 2 * (10 - 1) + 2 * (7 - 1)]


@pytest.mark.parametrize(
    ("mode", "critic_loss", "actor_loss"),
    [
        ("lap", np.mean(HUBER), np.mean(ACTOR_LOSSES)),
        ("corrected", np.mean(HUBER), np.average(ACTOR_LOSSES, weights=[1, 0.5, 0.075])),
        ("la3p", np.mean(HUBER[:2]), np.mean(ACTOR_LOSSES[1:])),
    ],
)
def test_sac_with_a_floor(mode, critic_loss, actor_loss):
    priority, metrics = steady_sac(priority=mode, priority_floor=0.7875).update(
        batch(**STEPS, weight=[1, 0.5, 0.075])
    )
    assert priority.tolist() == pytest.approx([2, 3, 10])
    assert metrics["loss"].item() == pytest.approx(critic_loss)
    assert metrics["actor_loss"].item() == pytest.approx(actor_loss)


def test_the_floor_follows_the_scale_of_the_rewards_so_replay_stays_prioritized():
    def priorities(scale):
        sac = steady_sac(priority="lap")
        steps = batch([0] * 4, [0] * 4, [[0.0]] * 4, np.multiply([1, 1, 2, 12], scale), [0] * 4, [1] * 4)
        return (sac.update(steps)[0] / scale).tolist()

    for scale in (1e-6, 1, 1e3):
        assert priorities(scale) == pytest.approx([4, 4, 4, 12])


@pytest.mark.parametrize(("target", "sign"), [(2.0, 1), (0.0, -1), ("auto", -1)])
def test_the_temperature_rises_only_while_the_entropy_is_below_its_target(target, sign):
    sac = steady_sac(temperature="auto", initial_temperature=0.5, target_entropy=target, lr=0.1)
    first, second = (sac.update(batch(**STEPS, weight=[1, 1, 1]))[1]["temperature"].item() for _ in range(2))
    assert (first, second) == pytest.approx((0.5, 0.5 * math.exp(0.1 * sign)))


def test_a_fixed_temperature_stays_and_the_targets_trail_by_tau():
    sac = steady_sac(tau=0.25)
    metrics = [sac.update(batch(**STEPS, weight=[1, 1, 1]))[1] for _ in range(2)]
    assert [update["temperature"].item() for update in metrics] == [0.5, 0.5]
    assert sac.target.network.weight0[0, 0, 0].item() == pytest.approx(1 + (3 - 1) * 0.75**2)


def test_rescaling_by_hand_and_its_inverse_in_float32():
    assert squash(tensor([-3.0, 0, 8])).tolist() == pytest.approx([-1.003, 0, 2.008])
    values = tensor([-1e5, -3, 0.01, 0.5, 40, 1e4])
    torch.testing.assert_close(unsquash(squash(values)), values, rtol=1e-4, atol=1e-6)


def sequences(obs, present, state, **rest):
    return Batch(
        {"obs": tensor(obs)[..., None]},
        {},
        present=tensor(present),
        state=state,
        prioritized=True,
        **{name: tensor(values) for name, values in rest.items()},
    )


@pytest.mark.parametrize("rescale", [False, True])
def test_r2d2(rescale):
    r2d2 = make(R2D2, length=3, burn_in=1, n_step=2, rescale_values=rescale, priority_max_share=0.75)
    zero = r2d2.online.head.linear.bias.sum() * 0
    r2d2.online.forward = lambda obs, present, state: (obs["obs"] * tensor([1, 2]) + zero, state)
    r2d2.target.network.forward = lambda obs, present, state: (obs["obs"] * tensor([5, 3]), state)
    steps = {
        "action": [[0, 1, 0]],
        "reward": [[1.0, 2, 0]],
        "discount": [[0.25, 0.5, 0.5]],
        "n_step": [[2, 1, 0]],
        "weight": [0.5],
    }
    priority, metrics = r2d2.update(
        sequences([[9.0, 1, 2, 4, 0, 0]], [[True] * 4 + [False] * 2], torch.zeros(1, 128), **steps)
    )
    # Both real steps bootstrap from the row that shows 4, where the online choice is worth 12.
    targets = tensor([1, 2]) + tensor([0.25, 0.5]) * (unsquash(tensor(12.0)) if rescale else 12)
    errors = (squash(targets) if rescale else targets) - tensor([1, 4])
    assert priority.item() == pytest.approx(0.75 * errors.max() + 0.25 * errors.mean())
    assert metrics["loss"].item() == pytest.approx(0.5 * 0.5 * errors.square().mean())


def test_r2d2_trains_on_the_values_that_acting_gave_despite_left_padding():
    r2d2 = make(R2D2, hidden=(8,), length=2, burn_in=3, n_step=1, lstm=4)
    episode, state, acted, states = (
        [0.3, -1.0, 2.0, 0.5, 1.5, -0.7, 0.9],
        np.zeros((1, 8), np.float32),
        [],
        [],
    )
    for value in episode:
        states.append(state)
        _, state, notes = r2d2.policy.act({"obs": np.array([[value]], np.float32)}, state, None)
        acted.append(notes["q"][0, 0])
    for anchor, obs, stored in ((1, [7.0, 7.0, *episode[:4]], states[0]), (4, episode[1:], states[1])):
        steps = {
            "action": [[0, 0]],
            "reward": [[0.0, 0]],
            "discount": [[0.0, 0]],
            "n_step": [[1, 1]],
            "weight": [0.0],
        }
        priority, _ = r2d2.update(sequences([obs], [[value != 7 for value in obs]], tensor(stored), **steps))
        errors = np.abs(acted[anchor : anchor + 2])
        assert priority.item() == pytest.approx(0.9 * errors.max() + 0.1 * errors.mean(), rel=1e-4)
