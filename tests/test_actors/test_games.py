"""PettingZoo games through the Collector: which rows each agent gets, and which policy."""

import numpy as np
import pytest
from pettingzoo.utils.conversions import parallel_to_aec

import apex
from actors.envs.making.factory import stepper_for
from toy_games import Cues, Gatecrashed, Nim, Stage


def take_one(obs):
    return np.zeros(len(obs["action_mask"]), int)


def played(env, agent=None, *, n_step=1, **how):
    buffer = apex.ReplayBuffer(n_step=n_step, gamma=0.5, prioritized=False, seed=0)
    collector = apex.Collector(env, agent, buffer)
    collector.reset(0)
    return collector.collect(**(how or {"n_episode": 1})), buffer


def steps_of(buffer, place, episode=0, policy=None):
    """One agent's stored steps, as (time seen, reward, time seen next, how it ended)."""
    found = buffer.episode(episode, policy=policy)
    before, after = (
        obs["observation"] if isinstance(obs, dict) else obs[:, 1] for obs in (found.obs, found.next_obs)
    )
    ends = np.where(found.terminated, "terminated", np.where(found.truncated, "truncated", ""))
    steps = zip(before.tolist(), found.reward.tolist(), after.tolist(), ends.tolist(), strict=True)
    return sorted(step for step, agent in zip(steps, found.agent, strict=True) if agent == place)


def policies(env, patterns=None):
    return stepper_for(env, patterns or {}).roster.agents


@pytest.mark.parametrize("listed", [True, False])
def test_agents_that_leave_and_join_have_their_own_steps_and_keep_their_last_rewards(listed):
    stats, buffer = played(Stage({"stays": [[0, 3]], "leaves": [[0, 1]], "joins": [[1, 3]]}, listed=listed))
    assert steps_of(buffer, 0) == [(0, 1, 1, ""), (1, 2, 2, ""), (2, 3, 3, "terminated")]
    assert steps_of(buffer, 1) == [(0, 101, 1, "terminated")]
    assert steps_of(buffer, 2) == [(1, 202, 2, ""), (2, 203, 3, "terminated")]
    assert (stats.n_steps, stats.n_agent_steps, stats.lengths.tolist()) == (3, 6, [3])
    # What an agent is paid on joining follows no action of its own: it is in its return, and in no step.
    assert stats.agent_return_means == {"stays": 6, "leaves": 101, "joins": 201 + 202 + 203}
    assert stats.returns.tolist() == [(6 + 101 + 606) / 3]


def test_an_agent_that_joins_already_finished_has_a_return_and_no_step():
    stats, buffer = played(Stage({"a": [[0, 3]], "late": [[2, 2]], "absent": []}))
    assert stats.agent_return_means == {"a": 6, "late": 102}
    assert np.isnan(stats.agent_returns["absent"]).all()
    assert buffer.episode(0).agent.tolist() == [0, 0, 0]


def test_an_agent_that_returns_starts_a_new_life_and_no_return_spans_the_two():
    stats, buffer = played(Stage({"a": [[0, 5]], "b": [[0, 2], [3, 5]]}), n_step=3)
    batch = buffer.sample(500)
    found = np.column_stack([batch.obs[:, 1], batch.step, batch.reward, batch.next_obs[:, 1], batch.discount])
    assert np.unique(found[batch.agent == 1], axis=0).tolist() == [
        [0, 0, 101 + 102 / 2, 2, 0],
        [1, 1, 102, 2, 0],
        [3, 0, 104 + 105 / 2, 5, 0],
        [4, 1, 105, 5, 0],
    ]
    assert stats.agent_return_means["b"] == 101 + 102 + 103 + 104 + 105


def test_an_agent_that_takes_the_place_of_another_at_once_gets_none_of_its_rows():
    _, buffer = played(Stage({"a": [[0, 2]], "b": [[2, 4]]}), n_step=3)
    batch = buffer.sample(200)
    assert set(batch.agent) == {0, 1}
    assert (batch.obs[:, 0] == batch.agent).all()
    assert (batch.next_obs == np.array([[0, 2], [1, 4]])[batch.agent]).all()


@pytest.mark.parametrize(
    ("end", "last", "discount"),
    [
        ("terminated", (0, 101, 1, "terminated"), 0),
        ("truncated", (0, 101, 1, "truncated"), 0.5),
        ("both", (0, 101, 1, "terminated"), 0),
        ("vanished", (0, 0, 0, "truncated"), 0.5),
    ],
)
def test_only_a_termination_stops_the_bootstrap(end, last, discount):
    _, buffer = played(Stage({"a": [[0, 2]], "b": [[0, 1]]}, end))
    episode = buffer.episode(0)
    assert steps_of(buffer, 1) == [last]
    assert episode.discount[episode.agent == 1].tolist() == [discount]


def test_an_aec_game_whose_agents_act_at_once_is_stepped_in_parallel():
    stats, _ = played(parallel_to_aec(Cues(length=3)))
    assert (stats.n_steps, stats.n_agent_steps) == (3, 6)


def test_counts_are_exact_over_games_of_unequal_lengths():
    games = [Stage({"a": [[0, length]], "b": [[1, 2]]}) for length in (3, 5)]
    collector = apex.Collector(games, None, buffer := apex.ReplayBuffer())
    calls = [collector.collect(n_step=count) for count in (5, 1, 24)]
    assert [call.n_steps for call in calls] == [5, 1, 24]
    assert sorted(np.concatenate([call.lengths for call in calls])) == [3] * 5 + [5] * 3
    assert sum(call.n_agent_steps for call in calls) == len(buffer) == 30 + 8


@pytest.mark.parametrize("mask", ["obs", "info", "mover"])
def test_the_losers_last_step_carries_the_reward_of_the_opponents_move_and_is_terminal(mask):
    stats, buffer = played(Nim(pile=4, mask=mask), take_one)
    assert steps_of(buffer, 0) == [(2, -1, 0, "terminated"), (4, 0, 2, "")]
    assert steps_of(buffer, 1) == [(1, 0, 0, "terminated"), (3, 0, 1, "")]
    assert (stats.n_steps, stats.n_agent_steps, stats.agent_return_means) == (4, 4, {"x": -1, "o": 0})


def test_rewards_between_an_agents_turns_add_up():
    stats, buffer = played(Nim("abc", pile=5, tip=10), take_one)
    assert steps_of(buffer, 0) == [(2, 10 - 1, 0, "terminated"), (5, 10 + 10, 2, "")]
    assert steps_of(buffer, 2) == [(3, 10 + 10 - 1, 0, "terminated")]
    assert stats.agent_return_means == {"a": 29, "b": 30, "c": 39}


def test_a_player_that_loses_before_its_first_turn_has_a_return_and_no_step():
    stats, buffer = played(Nim(pile=1))
    assert (stats.agent_return_means, len(buffer)) == ({"x": 0, "o": -1}, 1)


def test_a_cap_on_steps_truncates_every_agent_with_what_it_has_earned():
    stats, buffer = played(Nim(pile=8, tip=10), take_one, n_episode=1, max_steps=3)
    assert steps_of(buffer, 0) == [(6, 0, 5, "truncated"), (8, 10, 6, "")]
    assert steps_of(buffer, 1) == [(7, 10, 5, "truncated")]
    assert stats.agent_return_means == {"x": 10, "o": 20}

    stats, buffer = played(Stage({"a": [[0, 9]], "b": [[0, 1]]}), n_episode=1, max_steps=2)
    assert steps_of(buffer, 0) == [(0, 1, 1, ""), (1, 2, 2, "truncated")]
    assert stats.lengths.tolist() == [2]


@pytest.mark.parametrize("mask", ["obs", "info", "mover"])
def test_random_play_takes_every_legal_action_and_no_other(mask):
    _, buffer = played([Nim(mask=mask) for _ in range(16)], n_episode=200)
    batch = buffer.sample(2000)
    assert set(batch.action[batch.obs["observation"] == 1]) == {0}
    assert set(batch.action[batch.obs["observation"] > 1]) == {0, 1}


class Barred(Stage):
    """Tells `b` that its first action is illegal, from step `since` on."""

    def __init__(self, lives, since=0):
        super().__init__(lives)
        self.since = since

    def reset(self, seed=None, options=None):
        return self.barring(*super().reset())

    def step(self, actions):
        return self.barring(*super().step(actions))

    def barring(self, *answer):
        if "b" in self.agents and self.time >= self.since:
            answer[-1]["b"] = {"action_mask": np.array([0, 1], np.int8)}
        return answer


def test_an_agent_without_a_mask_may_do_anything_beside_one_that_has_one():
    _, buffer = played(Barred({"a": [[0, 40]], "b": [[0, 40]]}))
    episode = buffer.episode(0)
    assert [set(episode.action[episode.agent == place]) for place in (0, 1)] == [{0, 1}, {1}]


def test_a_mask_that_first_comes_after_reset_is_refused():
    with pytest.raises(ValueError, match=r"action_mask.*reset.*for agent 'b'"):
        played(Barred({"a": [[0, 3]], "b": [[0, 3]]}, since=1))


def test_agents_with_equal_spaces_share_a_policy_that_is_named_after_them():
    lives = {agent: [[0, 1]] for agent in ("wolf_0", "wolf_1", "sheep_0", "dog")}
    assert policies(Stage(lives)) == {"default": tuple(lives)}
    assert policies(Stage(lives, sizes={"wolf_0": 3, "wolf_1": 3})) == {
        "wolf": ("wolf_0", "wolf_1"),
        "sheep_0": ("sheep_0", "dog"),
    }


def test_an_agents_own_name_goes_before_patterns_and_then_the_first_that_matches():
    game = Stage({agent: [[0, 1]] for agent in ("wolf_0", "wolf_1", "sheep[0]", "dog")})
    assert policies(game, {"wolf_*": "pack", "wolf_1": "lone", "sheep[0]": "pack"}) == {
        "pack": ("wolf_0", "sheep[0]"),
        "lone": ("wolf_1",),
        "default": ("dog",),
    }
    with pytest.raises(apex.ConfigError, match=r"'wolf_\?' is the first match for none of .*'wolf_0'"):
        policies(game, {"*": "all", "wolf_?": "pack"})


def test_a_policy_shared_over_unequal_spaces_is_refused_by_name():
    with pytest.raises(apex.ConfigError, match=r"'a' and 'b' have unequal spaces.*the policy 'team'"):
        policies(Cues(sizes={"b": 3}), {"*": "team"})


def test_each_policy_is_given_its_own_agents_and_fills_its_own_part_of_the_buffer():
    def naming(obs):
        return obs.argmax(axis=1)

    games = [Cues(("a_0", "a_1", "b"), sizes={"b": 5}) for _ in range(3)]
    stats, buffer = played(games, {"a_*": naming, "b": lambda obs: (naming(obs) + 1) % 5}, n_episode=12)
    assert stats.agent_return_means == {"a_0": 1, "a_1": 1, "b": 0}
    assert [buffer.sample(4, policy=name).obs.shape for name in ("a_*", "b")] == [(4, 2), (4, 5)]
    with pytest.raises(ValueError, match=r"policy should be one of \['a_\*', 'b'\]"):
        buffer.sample(4)
    with pytest.raises(ValueError, match=r"no key of .* matches the agents \('b',\)"):
        apex.Collector(games, {"a_*": None})


def test_an_agent_that_nobody_listed_joins_the_policy_that_fits_it():
    lives = {"a": [[0, 3]], "b": [[0, 3]], "guest": [[1, 3]]}
    stats, buffer = played(Gatecrashed(lives, sizes={"b": 3, "guest": 3}))
    assert steps_of(buffer, 1, policy="b") == [(1, 202, 2, ""), (2, 203, 3, "terminated")]
    assert stats.n_agent_steps == 8
    with pytest.raises(ValueError, match="'guest' joined, and no policy fits its spaces"):
        played(Gatecrashed(lives, sizes={"guest": 3}))


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (0, [0, np.nan], "obs is nan"),
        (0, [0, 0, 0], r"obs should be float32 numbers of shape \(2,\).*"),
        (1, np.inf, "reward is inf"),
        (1, [1, 2], "a reward is one number.*"),
    ],
)
def test_a_bad_value_is_refused_naming_its_agent_environment_and_step(part, value, message):
    class Spoilt(Stage):
        def step(self, actions):
            answer = super().step(actions)
            if self.time == 2:
                answer[part]["b"] = value
            return answer

    lives = {"a": [[0, 3]], "b": [[0, 3]]}
    with pytest.raises(ValueError, match=f"{message} for agent 'b' in environment 1 at step 2"):
        played([Stage(lives), Spoilt(lives)], n_episode=2)


def test_agents_need_not_be_named_by_strings():
    stats, _ = played(Stage({0: [[0, 1]], ("team", 1): [[0, 2]]}))
    assert stats.agent_return_means == {"0": 1, "('team', 1)": 203}
