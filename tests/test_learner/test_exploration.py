"""The shares of the ways of exploring, the members and the memory, against values worked out by hand."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from actors.envs.reading.spaces import describe
from actors.tried_actions import TriedActions
from building import chunk, layout, planned
from learner.adaptive_exploration import Record
from learner.algorithms.mdqn import MDQNSettings
from learner.algorithms.xqc import XQCSettings
from learner.batch import Batch
from learner.exploration import Stage, Way
from learner.member_trainer import MemberLearning
from learner.networks.choices import BoxChoices, DiscreteChoices
from learner.networks.encoder import MEMORY
from learner.networks.memory import unrolled
from learner.sequences import as_transitions
from replay_service.data.window import Window
from replay_service.storage.table import Table

STAGE = Stage(0, warming_up=False, has_no_reward=False)


def play(exploration, steps, narrow, wide=None, deep=None):
    """A period with eight episodes of each way that is given a return."""
    given = {way: value for way, value in zip(Way, (narrow, wide, deep), strict=True) if value is not None}
    exploration.played(np.repeat(list(given), 8), np.repeat(list(given.values()), 8).astype(float), steps)


def counts(exploration, envs=16):
    return np.bincount(exploration.assign(envs, STAGE).ways, minlength=3).tolist()


def test_pay_is_what_a_way_earns_above_the_mean_of_all_ways():
    record = Record().after([np.array([4.0, 2.0]), np.array([0.0, 2.0]), np.zeros(0)], 2000)
    assert record.pay == pytest.approx((0.3 * 1, 0, 0))  # The mean is 2, and narrow beats it by 2 and by 0.
    assert (record.best, record.worst, record.progress_step) == (3, 1, 2000)


def test_while_returns_rise_no_member_is_needed_and_a_stall_brings_them():
    exploration = MDQNSettings().explorer()
    for period in range(1, 6):
        play(exploration, 2000 * period, narrow=10 * period, wide=0)
        assert (counts(exploration), exploration.needs_members) == ([14, 2, 0], False)
    play(exploration, 29_000, narrow=51, wide=0)
    assert not exploration.needs_members
    play(exploration, 31_000, narrow=51, wide=0)  # Twice the 10,000 steps of the progress have passed.
    assert (counts(exploration), exploration.needs_members) == ([8, 2, 6], True)
    play(exploration, 33_000, narrow=90, wide=0, deep=0)
    assert not exploration.needs_members


@pytest.mark.parametrize(("unit", "level"), [(1, 0), (1e-9, 0), (1e6, -1e7)])
def test_the_way_that_finds_the_reward_gets_the_rest_in_any_unit(unit, level):
    exploration = MDQNSettings().explorer()
    play(exploration, 6000, narrow=level, wide=level)
    assert counts(exploration) == [6, 3, 7]
    play(exploration, 8000, narrow=level, wide=level, deep=level + unit)
    assert counts(exploration) == [6, 2, 8]


def test_the_record_survives_a_restore_and_random_has_none():
    first, second = XQCSettings().explorer(), XQCSettings().explorer()
    play(first, 6000, narrow=0)
    second.restore(first.state())
    assert second.needs_members and counts(second) == counts(first) == [10, 0, 6]
    plain = XQCSettings(exploration="random").explorer()
    plain.restore(first.state())
    assert counts(plain) == [16, 0, 0]
    assert XQCSettings(exploration="deep").explorer().needs_members


def test_a_users_own_rates_are_asked_for_once_for_all_environments():
    class Own(MDQNSettings):
        def epsilons(self, count, warming_up):
            return np.arange(count) / 4

    assert Own().explorer().assign(4, STAGE).epsilons.tolist() == [0, 0.25, 0.5, 0.75]


def test_a_lone_environment_takes_each_way_in_turn():
    exploration = MDQNSettings(exploration="deep").explorer()
    ways = []
    for period in range(1, 33):
        ways += exploration.assign(1, STAGE).ways.tolist()
        exploration.played(np.full(8, ways[-1]), np.zeros(8), 2000 * period)
    assert np.bincount(ways) == pytest.approx([12, 4, 16], abs=1)


def test_an_action_is_a_mix_of_its_choices():
    taken = BoxChoices(2).taken(torch.tensor([[0.25, -1.0]]))
    assert taken.tolist() == [[0, 0.75, 0.25, 1, 0, 0]]
    scores = torch.tensor([[0.0, 1, 5, 3, 2, 1]])
    assert BoxChoices(2).best(scores, {}).tolist() == [[1, -1]]
    assert BoxChoices(2).best_value(scores, {}).item() == 4
    assert DiscreteChoices((2, 3)).taken(torch.tensor([5])).tolist() == [[0, 1, 0, 0, 1]]


def test_a_few_long_episodes_are_no_stall_unless_they_all_return_the_same():
    def periods_until_a_stall(returns):
        record = Record()
        while not record.has_stalled:
            record = record.after([np.array(returns), np.zeros(0), np.zeros(0)], record.period_start + 8000)
        return record.periods

    assert periods_until_a_stall([0.0, 1] * 4) == 8
    assert periods_until_a_stall([0.0, 1] * 16) == 3  # The first period sets the best, and two wait.
    assert periods_until_a_stall([0.0] * 8) == 1


def loss_of_rises(errors):
    mean_square = np.mean(errors**2)
    return (0.1 + 0.4 / (1 + (mean_square / 0.1) ** 2)) * mean_square


def test_each_member_learns_from_its_own_values_and_its_own_weight_of_the_reward():
    plan = planned({"env.id": "toys:Bit", "algo.scale_rewards": False})
    policy = plan.cores.worker.policies()["default"]
    learning = MemberLearning(policy, policy.settings, torch.Generator().manual_seed(0))
    with torch.no_grad():
        for network in learning.members.learnt, learning.target.network, learning.members.priors:
            network[-1].weight.zero_()
            network[-1].bias.zero_()
        learning.members.priors[-1].bias.copy_(torch.tensor([0.2, 0.6]).repeat(8))  # Values of 1 and 3.
    obs, one = {"obs": torch.zeros(1, 1)}, torch.ones(1)
    batch = Batch(obs, obs, torch.tensor([0]), 10 * one, 0.5 * one, one.long(), one, prioritized=False)
    errors = 10 * np.geomspace(0.1, 0.002, 4) + 0.5 * 3 - 1
    assert learning.update(batch)[1]["members_loss"].item() == pytest.approx(loss_of_rises(errors))


def test_members_hope_for_more_only_where_those_who_count_rewards_alike_disagree():
    members = planned({"env.id": "toys:Bit"}).cores.worker.policies()["default"].new_members(seed=0)
    scores = torch.tensor([[-1.0, 1], [-1, -1]]).repeat(4, 1)  # By member and action.
    scores[:, 0] *= torch.arange(4).repeat_interleave(2)  # A known loss, which each pair weighs differently.
    with torch.no_grad():
        for network in members.learnt, members.priors:
            network[-1].weight.zero_()
            network[-1].bias.zero_()
        members.learnt[-1].bias.copy_(scores.flatten())
    hopes = members.hopes_by({"obs": torch.zeros(8, 1)}, torch.arange(8))
    torch.testing.assert_close(hopes, scores + torch.tensor([0, 0.25 * 2**0.5]))


def test_members_do_not_prefer_a_room_whose_screen_is_random():
    """Action 1 changes the room, and nothing pays. Plain Q-learning takes every member to the screen."""
    settings = {"env.id": "toy_far:Lock", "env.kwargs": {"depth": 1, "noise": 32}}
    policy = planned(settings).cores.worker.policies()["default"]
    rng, one = torch.Generator().manual_seed(0), torch.ones(128)
    learning = MemberLearning(policy, policy.settings, rng)

    def seen(room):
        screen = torch.randn(len(room), 32, generator=rng) * room[:, None]
        return {"obs": torch.cat([torch.eye(4)[room], screen], dim=1)}

    for _ in range(1000):
        room, action = torch.randint(2, (2, 128), generator=rng)
        learning.update(
            Batch(seen(room), seen(room ^ action), action, 0 * one, 0.99 * one, one.long(), one, False)
        )
    assert (
        learning.members.hopes_by(seen(torch.zeros(8, dtype=int)), torch.arange(8)).argmax(dim=1).sum() <= 2
    )


def test_members_believe_a_huge_gain_that_the_agent_caps():
    policy = planned({"env.id": "toys:Bit"}).cores.worker.policies()["default"]
    policy.reward_scale.level.size.fill_(1)
    learning = MemberLearning(policy, policy.settings, torch.Generator().manual_seed(0))
    with torch.no_grad():
        for network in learning.members.learnt, learning.members.priors:
            network[-1].weight.zero_()
            network[-1].bias.zero_()
    obs, one = {"obs": torch.zeros(1, 1)}, torch.ones(1)
    batch = Batch(obs, obs, torch.tensor([0]), 1000 * one, 0 * one, one.long(), one, prioritized=False)
    errors = np.minimum(1000 * np.geomspace(0.1, 0.002, 4), 10)
    assert policy.reward_scale.scaled(batch).reward.item() == 30
    assert learning.update(batch)[1]["members_loss"].item() == pytest.approx(loss_of_rises(errors))


def test_members_get_returns_of_one_step_from_items_that_priorities_pass_over_too():
    cut = layout(Window(0.5, n_step=3))
    table = Table({"default": cut}, 100, (1.0,), np.random.default_rng(0))
    table.add(chunk(cut, [1, 2, 4, 8]))
    table.update(np.arange(4), np.array([1e-6, 1, 1e-6, 1e-6]))
    sample = table.sample((400,), with_one_step=True)
    long, short = sample.batches["default"], sample.one_step.batches["default"]
    step = short["step"]
    assert set(long["reward"].tolist()) == {6}
    assert np.bincount(step) / 400 == pytest.approx(np.diff(np.sqrt([0, 0.25, 0.5, 0.75, 1]))[::-1], abs=0.07)
    assert short["reward"].tolist() == (2**step).tolist()
    assert short["discount"].tolist() == np.where(step == 3, 0, 0.5).tolist()
    assert short["next:obs"][:, 0].tolist() == (step + 1).tolist()


class Dice:
    """Stands in for a generator. With `likings`, every episode may wander, and otherwise none."""

    def __init__(self, likings):
        self.likings = likings

    def random(self):
        return 0.0 if self.likings else 1.0

    def uniform(self, low, high, size):
        return np.array(self.likings)


def actions_taken(observations, likings=None, chances=(1, 1, 1, 1), episodes=None):
    """By a member that always takes the first action that is due. Action 1 is never legal."""
    tried = TriedActions(describe(spaces.Box(0, 9, (1,)), spaces.Discrete(4)), Dice(likings))
    legal, taken = {"obs/action_mask": np.array([[1, 0, 1, 1]])}, []
    for obs, episode in zip(observations, episodes or [0] * len(observations), strict=True):
        rows = {"obs": np.array([[obs]]), "lane": np.zeros(1), "episode": np.array([episode])}
        tried.took(action := tried.due(rows, legal, lambda: np.array([chances])).argmax(axis=1))
        taken.append(action.item())
    return taken


def test_at_one_observation_each_legal_action_is_tried_before_any_is_repeated():
    assert actions_taken([0, 0, 1, 0, 0, 0], episodes=[0, 0, 0, 0, 0, 1]) == [0, 2, 0, 3, 0, 0]


def test_an_episode_wanders_only_once_it_has_come_back_and_then_goes_by_its_likings():
    assert actions_taken([0, 1, 2, 0, 4, 0], likings=[0, 0.7, 0.2, 0.5]) == [0, 0, 0, 3, 3, 2]


def test_a_wanderer_returns_to_its_member_where_every_observation_is_new():
    assert actions_taken([0, *range(20)], likings=[0, 0, 0, 0.5]) == [0] + [3] * 16 + [0] * 4


def test_a_wanderer_first_takes_what_is_likely_to_change_something():
    assert actions_taken([0, 1, 0, 2], likings=[0, 0, 0.2, 0.5], chances=[0, 1, 1, 0]) == [0, 0, 2, 2]


def test_a_wanderer_does_not_repeat_what_has_changed_nothing():
    """Actions 0 and 3 leave it at observation 0, and action 2 takes it elsewhere."""
    assert actions_taken([0, 0, 0, 1, 0, 2, 0], likings=[0, 0, 0.2, 0.5])[::2] == [0, 2, 2, 2]


def test_the_members_learn_which_actions_change_the_observation_whatever_the_last_action_was():
    """Action 0 moves only from the first place, and action 1 only from the second."""
    settings = {"env.id": "toys:Bit", "views": {"last_actions": 1}}
    policy = planned(settings).cores.worker.policies()["default"]
    learning = MemberLearning(policy, MDQNSettings(), torch.Generator().manual_seed(0))
    place, action = torch.tensor([-1.0, -1, 1, 1])[:, None], torch.tensor([0, 1, 0, 1])
    obs = {name: torch.zeros(4, *shape) for name, shape in policy.preprocess.shapes.items()} | {"obs": place}
    after = {name: torch.ones_like(values) for name, values in obs.items()}
    after["obs"] = place + torch.tensor([1.0, 0, 0, 1])[:, None]
    batch = Batch(obs, after, action, *torch.zeros(2, 4), torch.ones(4, dtype=int), torch.ones(4), False)
    for _ in range(100):
        learning.update(batch)
    chances = learning.members.changes.chances(learning.members.inputs(obs))[::2]
    assert len(obs) == 2
    torch.testing.assert_close(chances, torch.eye(2), atol=0.1, rtol=0)


def test_a_sequence_that_ends_early_is_filled_with_its_own_steps_which_share_their_weights():
    rows = torch.arange(6.0)[None, :, None]  # One of burn-in, three steps, and two of lookahead.
    steps = torch.tensor([[10.0, 11, 0]])
    batch = Batch(
        {"obs": rows}, {}, steps.long(), steps, steps, torch.tensor([[2, 1, 0]]), torch.ones(1), False
    )
    found = as_transitions(batch, burn_in=1)
    assert found.obs["obs"].ravel().tolist() == [1, 2, 1]
    assert found.next_obs["obs"].ravel().tolist() == [3, 3, 3]
    assert (found.reward.tolist(), found.weight.tolist()) == ([10, 11, 10], [0.5, 1, 0.5])


@pytest.mark.parametrize("start", [0, 1, 4])
def test_unrolling_from_a_stored_state_gives_the_memory_that_acting_had(start):
    policy = planned({"env.id": "toys:Bit", "algo.lstm": 4, "views": {}}).cores.worker.policies()["default"]
    obs, states, acted = torch.randn(8, 1), [torch.zeros(1, policy.state_size)], []
    for row in obs:
        found, state = policy.remember({"obs": row[None]}, states[-1])
        states.append(state)
        acted.append(found[MEMORY])
    places = torch.arange(start - 2, start + 3)
    sequence = {"obs": (obs[places.clamp_min(0)] * (places >= 0)[:, None])[None]}
    batch = Batch(sequence, {}, *[None] * 5, False, (places >= 0)[None], states[max(start - 2, 0)])
    torch.testing.assert_close(unrolled(policy.memory, batch, 2)[0], torch.cat(acted[start : start + 3]))
