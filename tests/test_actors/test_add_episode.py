"""`ReplayBuffer.add_episode`."""

import re

import gymnasium as gym
import numpy as np
import pytest

import apex
from building import ROOT

OBS = np.arange(4, dtype=np.float32)[:, None]
EPISODE = {"obs": OBS, "action": [0, 1, 0], "reward": [1, 2, 4], "terminated": True}


def by_step(batch):
    columns = (batch.obs[:, 0], batch.action, batch.reward, batch.next_obs[:, 0], batch.discount)
    return sorted(set(zip(*(column.tolist() for column in columns), strict=True)))


def test_the_manuals_episode_gives_n_step_transitions():
    page = (ROOT / "docs/python-api.md").read_text().partition("### Episodes of your own")[2]
    made = {}
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], made)
    buffer = made["buffer"]
    assert by_step(buffer.sample(300)) == [(0, 0, 2, 2, 0.25), (1, 1, 4, 3, 0), (2, 0, 4, 3, 0)]
    assert buffer.episode(made["episode"]).reward.tolist() == [1, 2, 4]
    assert (len(buffer), buffer.metrics()["episodes_added"]) == (3, 1)


def test_an_episode_that_was_cut_off_bootstraps_and_a_long_one_leaves_its_newest_steps():
    buffer = apex.ReplayBuffer(8, n_step=2, gamma=0.5, seed=0)
    buffer.add_episode(np.arange(31.0)[:, None], np.zeros(30, int), np.ones(30), np.zeros(30, bool))
    steps = by_step(buffer.sample(300))
    assert steps[-2:] == [(28, 0, 1.5, 30, 0.25), (29, 0, 1, 30, 0.5)]
    assert steps[0][0] == 22


def test_nested_observations_come_as_a_list_or_as_arrays():
    buffer = apex.ReplayBuffer()
    first = buffer.add_episode([{"a": 1, "b": (2.0, 3)}, {"a": 4, "b": (5.0, 6)}], [[0.5]], [1], True)
    second = buffer.add_episode({"a": [7, 8], "b": ([0, 9], [0, 0])}, [[0.25]], [1], True)
    np.testing.assert_equal(buffer.episode(first).next_obs, {"a": [4], "b": ([5], [6])})
    np.testing.assert_equal(buffer.episode(second).next_obs, {"a": [8], "b": ([9], [0])})


@pytest.mark.parametrize("added_first", [True, False])
def test_added_and_collected_episodes_share_a_buffer(added_first):
    buffer = apex.ReplayBuffer(seed=0)
    episode = EPISODE | {"obs": OBS.repeat(4, axis=1)}
    added = [buffer.add_episode(**episode)] if added_first else []
    collector = apex.Collector(gym.make_vec("CartPole-v1", 2), None, buffer)
    collected = collector.collect(n_episode=2)
    added.append(buffer.add_episode(**episode))
    assert len(buffer) == collected.n_steps + 3 * len(added)
    assert set(buffer.sample(2000).episode.tolist()) == {*added, *collected.episodes.tolist()}
    with pytest.raises(ValueError, match=r"other spaces|the collector has"):
        apex.Collector(gym.make_vec("Pendulum-v1", 1), None, buffer)


@pytest.mark.parametrize("action", [[[1, 2], [0, 3]], [0.5, -2.5]])
def test_actions_come_back_as_they_were_given(action):
    buffer = apex.ReplayBuffer()
    episode = buffer.add_episode(OBS[:3], action, [0, 0], False)
    assert buffer.episode(episode).action.tolist() == action


@pytest.mark.parametrize(("change", "message"), [
    ({"obs": OBS[:3]}, "3 rewards need 4 observations"),
    ({"action": [0, 1]}, r"action should have shape \(3,\)"),
    ({"reward": []}, "1 or more steps"),
    ({"reward": [1, np.nan, 1]}, "reward is nan at step 1"),
    ({"terminated": [True, False, True]}, "none set before the last"),
    ({"obs": list("abcd")}, "arrays of numbers"),
])  # fmt: skip
def test_a_bad_episode_is_refused_and_leaves_nothing(change, message):
    buffer = apex.ReplayBuffer()
    with pytest.raises(ValueError, match=message):
        buffer.add_episode(**EPISODE | change)
    buffer.add_episode(np.zeros((2, 7)), [0.5], [1], True)
    assert len(buffer) == 1
