"""Many-part actions, sets, privileged critics, costs and the mixer, against values worked out by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import tensor

import apex
from actors.envs.reading.spaces import LeafRules, describe
from learner.algorithms.dqn import DQN
from learner.algorithms.imitation import conservative_loss
from learner.algorithms.mdqn import MDQN
from learner.algorithms.ppo import PPO
from learner.algorithms.sac import SAC
from learner.algorithms.xqc import XQC
from learner.batch import Joint, mapped
from learner.networks.cost_penalty import CostPenalty
from learner.networks.parts import Parts
from learner.networks.sets import SetEncoder
from replay_service.data.costs import Overrun
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.window import Window
from test_learner.test_losses import batch, fill, make

NUMBER = spaces.Box(-np.inf, np.inf, (1,))
TWO_BY_THREE = describe(NUMBER, spaces.MultiDiscrete([2, 3]))


def test_the_value_of_an_action_of_parts_is_the_mean_of_its_choices_values():
    """Online Q = (1, 2 | 6, 4, 5) x, and target Q = (5, 3 | 1, 2, 9) x."""
    dqn = make(DQN, TWO_BY_THREE, by_part=True, dueling=False)
    fill(dqn.online, [1, 2, 6, 4, 5], [0] * 5)
    fill(dqn.target.network, [5, 3, 1, 2, 9], [0] * 5)
    # The actions are (0, 2) and (1, 1). At x = 2 the online network chooses (1, 0), worth (6 + 2) / 2.
    steps = batch([1, 1], [2, 2], [2, 4], reward=[2, 1], discount=[0.5, 0], weight=[1, 0.5])
    priority, metrics = dqn.update(steps)
    assert priority.tolist() == [2 + 0.5 * 4 - 3, 3 - 1]
    assert metrics["loss"] == (0.5 * 1 + 0.5 * 0.5 * 4) / 2


def test_mdqn_takes_the_mean_disadvantage_of_the_parts_off_the_target():
    mdqn = make(MDQN, TWO_BY_THREE, by_part=True, dueling=False, munchausen=0.5)
    fill(mdqn.target.network, [0.5, 0.25, 0, 0.25, 1], [0] * 5)
    steps = batch([1, 1], [0, 0], [2, 4], reward=[1, 1], discount=[0, 0], weight=[1, 1])
    assert mdqn.td_target(steps).tolist() == [1, 1 - 0.5 * (0.25 + 0.75) / 2]


def test_each_part_obeys_its_own_mask():
    scores = tensor([[1.0, 2, 6, 4, 5]] * 3)
    mask = tensor([[1, 1, 1, 1, 1], [1, 0, 0, 1, 1], [0, 0, 0, 1, 0]])
    assert Parts((2, 3)).best(scores, {"obs/action_mask": mask}).tolist() == [3, 2, 1]


def test_the_pull_towards_recorded_actions_is_the_mean_over_the_parts():
    steps = replace(batch([1], [1], [0], [0], [0], [1]), recorded=tensor([True]))
    pull = conservative_loss(steps, Parts((2, 3)), torch.zeros(1, 5), torch.zeros(1), {})
    assert pull.item() == pytest.approx((math.log(2) + math.log(3)) / 2)


def test_the_network_grows_with_the_sum_of_the_choices():
    spec = describe(NUMBER, spaces.MultiDiscrete([8] * 16)).changed(views={"last_actions": 2})
    policy = make(MDQN, spec, by_part="auto").policy
    assert policy.network.head.linear.weight.shape == (8 * 16 + 1, 1 + 2 * 8 * 16)


def test_each_part_explores_by_itself():
    agent = apex.Agent(make(MDQN, describe(NUMBER, spaces.MultiDiscrete([4] * 5)), by_part="auto").policy, 0)
    obs = np.ones((4000, 1))
    differs = agent.act(obs, explore=0.4) != agent.act(obs)
    assert differs.mean(axis=0) == pytest.approx([0.3] * 5, abs=0.03)
    assert differs.any(axis=1).mean() == pytest.approx(1 - 0.7**5, abs=0.03)


def test_a_set_is_pooled_into_a_mean_a_maximum_and_a_count():
    encoder = SetEncoder(2)
    encoder.layers = torch.nn.Identity()
    sets = tensor([[[1, 2.0], [1, 6], [0, 0]], [[0, 0], [0, 0], [0, 0]]])
    torch.testing.assert_close(encoder(sets), tensor([[1, 4, 1, 6, math.log(3)], [0, 0, 0, 0, 0]]))


def picking(algorithm, most):
    spec = describe(spaces.Sequence(NUMBER), spaces.Discrete(3), LeafRules(max_entities=most, picks="obs"))
    return make(algorithm, spec, hidden=(8,)).policy


@pytest.mark.parametrize("algorithm", [DQN, PPO, apex.R2D2])
def test_a_pick_depends_neither_on_the_order_nor_on_the_bound(algorithm):
    numbers = np.random.default_rng(0).normal(size=(20, 6, 1))
    small, large = (apex.Agent(picking(algorithm, most)) for most in (6, 50))
    picked = small.act(numbers)
    assert len(set(picked.tolist())) > 1
    assert large.act(numbers).tolist() == picked.tolist()
    small.reset()
    assert (5 - small.act(numbers[:, ::-1])).tolist() == picked.tolist()


def test_a_picking_head_centres_the_advantages_of_the_entities_that_are_there():
    head = picking(DQN, 3).network.head
    head.scores.forward = lambda x, obs: tensor([[1.0, 5, 100]])
    fill(head.value, [0.0] * 8, [10])
    assert head(torch.ones(1, 8), {"obs": tensor([[[1.0, 7], [1, 8], [0, 0]]])})[0, :2].tolist() == [8, 12]


def test_a_sets_statistics_are_those_of_its_entities_and_not_of_its_padding():
    spec = describe(spaces.Sequence(NUMBER), spaces.Discrete(2))
    inputs = make(DQN, spec, normalize_obs=True).policy.preprocess
    sets = tensor(spec.flatten([np.array([[1000.0], [1002.0]])] * 64 + [()] * 64)["obs"])
    inputs.observe({"obs": sets}, torch.ones(128))
    assert inputs({"obs": sets})["obs"][0, :3].tolist() == [[1, -1], [1, 1], [0, 0]]


@pytest.mark.parametrize("algorithm", [SAC, XQC, PPO])
def test_only_the_critic_has_weights_for_a_privileged_part(algorithm):
    observation = spaces.Dict(seen=NUMBER, wind=spaces.Box(-1, 1, (3,)))
    spec = describe(observation, spaces.Box(-1, 1, (1,)), LeafRules(privileged=["wind"]))
    trained = make(algorithm, spec, hidden=(7,))
    critic = trained.critic if algorithm is PPO else trained.critics

    def inputs(network):
        return next(
            weight
            for name, weight in network.named_parameters()
            if "weight" in name and 7 in weight.shape and "last" not in name
        ).shape[1]

    assert (inputs(trained.policy), inputs(critic)) == (1, 4 if algorithm is PPO else 4 + 1)
    assert apex.Agent(trained.policy).act({"seen": [0.0]}).shape == (1,)


def test_the_privileged_part_enters_the_critics_loss():
    """Each critic's value is 2 seen + 3 wind."""
    spec = describe(spaces.Dict(seen=NUMBER, wind=NUMBER), spaces.Box(-1, 1, (1,)), LeafRules(["wind"]))
    sac = make(SAC, spec, scale_rewards=False)
    fill(sac.critics, [2, 3, 0] * 2, [0, 0])
    obs = {"obs/seen": tensor([[1.0]]), "obs/wind": tensor([[2.0]])}
    steps = batch([0], [0], [[0.0]], reward=[5], discount=[0], weight=[1], prioritized=False)
    assert sac.update(replace(steps, obs=obs, next_obs=obs))[1]["loss"] == 2 * 0.5 * (8 - 5) ** 2


def test_the_privileged_part_enters_ppos_values_and_their_loss():
    """The critic's value is 2 seen + 3 wind, which is 8 before the step and 5 after it."""
    spec = describe(spaces.Dict(seen=NUMBER, wind=NUMBER), spaces.Discrete(2), LeafRules(["wind"]))
    ppo = make(PPO, spec, hidden=(), value_weight=1, entropy_weight=0)
    fill(ppo.value_head, [2, 3], [0])
    obs, next_obs = ({"obs/seen": tensor([[1.0]]), "obs/wind": tensor([[wind]])} for wind in (2.0, 1.0))
    steps = batch([0], [0], [0], reward=[4], discount=[0.5], weight=[1], prioritized=False)
    steps = replace(steps, obs=obs, next_obs=next_obs, continues=tensor([False]))
    steps = replace(steps, notes={"log_prob": tensor([-20.0])})
    rows = tensor([[0]])
    with torch.no_grad():
        targets, metrics = ppo.targets(steps, rows)
    assert (metrics["value_mean"], ppo.scale[1]) == (8, 4 + 0.5 * 5 - 8)  # The offset takes the TD error.
    loss, *_ = ppo.loss(steps, rows, targets._replace(advantage=tensor([0.0]), value=tensor([6.5])))
    assert loss == (8 - 6.5) ** 2


def test_the_penalty_is_a_weighted_mean_of_the_reward_and_the_costs_in_their_own_units():
    penalty = CostPenalty(["fuel", "noise"], Window(0.5))
    reward = tensor([8.0, 12])  # Its centre is 10, and its unit 2.
    costs = [tensor([100.0, 100]), tensor([0.5, -0.5])]
    ones = torch.ones(2, dtype=torch.int64)
    seen = SeenRewards.of_steps(np.array([8.0, 12] * 9), np.zeros(18, bool), np.ones(18, int))
    penalty.observe(reward, costs, ones, torch.ones(2), {"reward": seen})
    penalty.multipliers.copy_(tensor([1.0, 2]))
    assert penalty.metrics() == {"multiplier_fuel": pytest.approx(0.02), "multiplier_noise": 8}
    expected = [10 + (-2 - 2 - 4) / 4, 10 + (2 - 2 + 4) / 4]
    assert penalty.penalised(reward, costs, ones).tolist() == pytest.approx(expected)


def test_a_multiplier_follows_its_own_excess_and_falls_to_zero_within_its_limit():
    penalty = CostPenalty(["over", "far over", "within"], Window(0.5))
    penalty.follow(Overrun((0.5, 50, -1), elapsed=0.5))
    logs = np.array([0.5, 2, -1]) * (0.4 * 0.5 + 0.3)
    assert penalty.multipliers.tolist() == pytest.approx(0.25 * np.exp(logs) - 0.02)
    for _ in range(100):
        penalty.follow(Overrun((0, 0, -1), elapsed=1))
    assert penalty.multipliers[[0, 2]].tolist() == pytest.approx([0.25 * math.exp(0.1) - 0.02, 0])


def test_every_agent_learns_from_the_error_of_the_teams_mean_value():
    """Two agents have Q = (x, 2x), and a third Q = (3x, 0) in a unit of 2. Targets are as online."""
    pair, third = (make(DQN, dueling=False) for _ in range(2))
    for algorithm, weights in (pair, [1, 2]), (third, [3, 0]):
        fill(algorithm.online, weights, [0, 0])
        algorithm.target.follow()
    third.policy.reward_scale.unit.fill_(2)
    # In the second item, the pair's first agent leaves at once, and so misses a reward; the third is absent.
    own = batch([1, 2, 1, 1], [2, 4, 0, 3], [0, 1, 1, 0], [5, 5, 1, 4], [0.5, 0.5, 0, 0.5], [1] * 4)
    own = replace(own, n_step=tensor([1, 1, 1, 2]))
    other = replace(batch([1, 7], [3, 7], [0, 0], [5, 0], [0.5, 0], [1, 0]), n_step=tensor([1, 0]))
    for algorithm in pair, third:
        algorithm.policy.reward_scale.level.spans = tensor([0, 1, 1.5])
    batches = {
        name: mapped(steps, lambda values: values.unflatten(0, (2, -1)))
        for name, steps in (("pair", own), ("third", other))
    }
    joint = Joint(batches, "pair", tensor([0, 0, 1, 1]), tensor([0, 1, 0, 1]), {"pair": pair, "third": third})
    priority, metrics = pair.update(replace(own, joint=joint))
    first = 5 + 0.5 * (4 + 8 + 18) / 3 - (1 + 4 + 6) / 3
    second = 4 + 0.5 * 6 / 3 - (2 + 1) / 3
    assert priority.tolist() == pytest.approx([first, first, second, second])
    assert metrics["loss"] == pytest.approx((first**2 + second**2) / 4)
