"""`apex.Collector` and `apex.ReplayBuffer`, as a script uses them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import example, given, settings
from hypothesis import strategies as st

import apex
from toys import Counting, Faulty, Masked, Zoo, counting

every_mode = pytest.mark.parametrize("mode", AutoresetMode)


def zeros(obs):
    return np.zeros(len(obs), int)


@every_mode
def test_fifty_steps_from_four_environments_store_fifty_and_two_wait(mode):
    envs, buffer = counting(99, 99, 99, 99, mode=mode), apex.ReplayBuffer(1000, n_step=3)
    collector = apex.Collector(envs, zeros, buffer)
    assert (collector.collect(n_step=50).n_steps, len(buffer)) == (50, 50)
    assert buffer.metrics()["steps_waiting"] == 4 * 2
    assert (collector.collect(n_step=2).n_steps, len(buffer)) == (2, 52)
    assert envs.get_attr("t") == (13,) * 4


calls = st.lists(st.tuples(st.sampled_from(["n_step", "n_episode", "reset"]), st.integers(1, 11)), max_size=8)


@given(
    st.sampled_from(AutoresetMode),
    st.lists(st.integers(1, 6), min_size=1, max_size=4),
    st.booleans(),
    st.integers(1, 3),
    calls,
)
@example(AutoresetMode.NEXT_STEP, [1, 3, 5, 7], False, 1, [("n_step", 9), ("n_episode", 1)])
@settings(max_examples=200)
def test_any_calls_count_exactly_and_no_step_crosses_a_reset(mode, lengths, truncates, n, calls):
    buffer = apex.ReplayBuffer(10_000, prioritized=False, n_step=n, gamma=0.5, seed=0)
    collector, steps = apex.Collector(counting(*lengths, mode=mode, truncates=truncates), zeros, buffer), 0
    for kind, count in [("n_step", 1), *calls]:
        if kind == "reset":
            collector.reset()
            continue
        stats = collector.collect(**{kind: count})
        steps += stats.n_steps
        assert count == (stats.n_steps if kind == "n_step" else stats.n_episodes)
        assert len(buffer) == steps
        assert stats.lengths.tolist() == [lengths[env] for env in stats.envs]
        assert (stats.returns == stats.lengths * (stats.lengths + 1) / 2).all()
        for episode, length in zip(stats.episodes, stats.lengths, strict=True):
            assert buffer.episode(episode).step.tolist() == list(range(length))
    collector.reset()
    assert buffer.metrics()["steps_stored"] == steps
    batch = buffer.sample(200)
    assert (batch.next_obs - batch.obs == batch.n_step[:, None] * [0, 0, 1]).all()
    assert (batch.obs[:, 0] == np.take(lengths, batch.env)).all()
    assert (batch.obs[:, 2] == batch.step).all()
    assert batch.reward.tolist() == [
        sum(0.5**k * (t + k + 1) for k in range(m)) for t, m in zip(batch.step, batch.n_step, strict=True)
    ]
    last = batch.next_obs[:, 2] == batch.next_obs[:, 0]
    assert (batch.terminated == last & (not truncates)).all()
    assert (batch.truncated == last & truncates).all()
    assert (batch.discount == 0.5**batch.n_step * ~batch.terminated).all()


@every_mode
def test_evaluation_does_not_favour_short_episodes(mode):
    stats = apex.Collector(counting(1, 9, mode=mode)).collect(n_episode=6)
    assert sorted(stats.lengths) == [1, 1, 1, 9, 9, 9]
    assert (stats.n_steps, stats.length_mean, stats.length_std) == (30, 5, 4)
    assert (stats.return_mean, stats.return_std) == (23, 22)


@every_mode
def test_max_steps_truncates_episodes_that_would_not_end(mode):
    buffer = apex.ReplayBuffer(100)
    stats = apex.Collector(counting(2, 10**9, mode=mode), None, buffer).collect(n_episode=6, max_steps=4)
    assert sorted(stats.lengths) == [2, 2, 2, 4, 4, 4]
    assert len(buffer) == 18
    assert buffer.episode(stats.episodes[-1]).truncated.tolist() == [False, False, False, True]


def test_an_episode_already_past_max_steps_ends_once():
    collector = apex.Collector(counting(20))
    collector.collect(n_step=8)
    first, second = collector.collect(n_episode=1, max_steps=5), collector.collect(n_episode=1)
    assert (first.lengths[0], second.lengths[0], second.episodes[0]) == (9, 20, 1)


def test_a_full_buffer_holds_the_newest_steps_of_every_environment():
    buffer = apex.ReplayBuffer(100, seed=0)
    apex.Collector(counting(*[999] * 4), None, buffer).collect(n_step=1000)
    batch = buffer.sample(1000)
    assert (len(buffer), set(batch.env)) == (100, {0, 1, 2, 3})
    assert batch.step.min() >= 250 - 25 - 6  # The newest hundred, to within one cut.


def test_new_steps_are_not_starved_by_small_updates_of_others():
    buffer = apex.ReplayBuffer(200, seed=0)
    collector = apex.Collector(counting(999), None, buffer)
    collector.collect(n_step=100)
    buffer.update_priorities([0, 1], [1e-3, 1e-3])
    collector.collect(n_step=100)
    assert (buffer.sample(4000).key >= 100).mean() == pytest.approx(0.5, abs=0.03)


def test_random_play_respects_an_action_mask():
    assert apex.Collector(gym.vector.SyncVectorEnv([Masked])).collect(n_step=100).n_episodes == 100


def test_a_stored_episode_reads_back_in_order_with_single_rewards():
    buffer = apex.ReplayBuffer(100, n_step=3)
    collector = apex.Collector(counting(5, 3), zeros, buffer)
    for _ in range(6):
        collector.collect(n_step=2)
    episode = buffer.episode(0)
    assert episode.reward.tolist() == [1, 2, 3, 4, 5]
    assert episode.terminated.tolist() == [False] * 4 + [True]
    with pytest.raises(KeyError, match="episode 77"):
        buffer.episode(77)


def test_an_environment_that_reuses_its_array_leaves_each_value_in_replay():
    class InPlace(Counting):
        def observe(self, array=np.zeros(3, np.float32)):  # noqa: B008
            array[:] = super().observe()
            return array

    buffer = apex.ReplayBuffer(100)
    apex.Collector(gym.vector.SyncVectorEnv([InPlace], copy=False), None, buffer).collect(n_episode=1)
    assert buffer.episode(0).next_obs[:, 2].tolist() == [1, 2, 3, 4, 5]


@every_mode
def test_nested_observations_reach_the_function_and_the_batch(mode):
    envs, buffer = gym.vector.SyncVectorEnv([Zoo] * 3, autoreset_mode=mode), apex.ReplayBuffer(500)
    collector = apex.Collector(envs, lambda obs: np.stack([obs["pair"][0] + 2, [0] * 3], axis=1), buffer)
    collector.reset(seed=0)
    assert collector.collect(n_step=100).n_episodes > 0
    batch = buffer.sample(20)
    assert (batch.action[:, 0] == batch.obs["pair"][0] + 2).all()
    assert (batch.next_obs["picture"].dtype, batch.next_obs["picture"].shape) == (np.uint8, (20, 6, 6, 2))


def test_a_seed_repeats_random_play_and_random_never_asks_the_function():
    def play(seed):
        collector = apex.Collector(gym.make_vec("CartPole-v1", 4), lambda obs: 1 / 0)
        collector.reset(seed=seed)
        return collector.collect(n_episode=8, random=True).returns.tolist()

    assert play(0) == play(0) != play(1)


def test_explore_is_the_chance_of_a_random_action():
    buffer = apex.ReplayBuffer(5000, prioritized=False, seed=0)
    collector = apex.Collector(counting(*[50] * 8), zeros, buffer)
    collector.reset(seed=0)
    collector.collect(n_step=4000, explore=0.4)
    assert buffer.sample(10_000).action.mean() == pytest.approx(0.2, abs=0.03)


def test_two_collectors_share_a_buffer_with_distinct_episodes():
    buffer = apex.ReplayBuffer(100)
    ids = [
        apex.Collector(counting(length), None, buffer).collect(n_episode=1).episodes[0] for length in (2, 3)
    ]
    assert [len(buffer.episode(episode)) for episode in ids] == [2, 3]
    with pytest.raises(ValueError, match="other spaces"):
        apex.Collector(gym.make_vec("CartPole-v1"), None, buffer)


def test_priorities_steer_draws_and_weights_undo_them():
    buffer = apex.ReplayBuffer(2, alpha=0.5, beta=0.5, seed=0)
    collector = apex.Collector(counting(9), None, buffer)
    collector.collect(n_step=2)
    buffer.update_priorities([0, 1], [1, 16])
    batch = buffer.sample(10_000)
    assert batch.key.mean() == pytest.approx(0.8, abs=0.02)
    assert (batch.weight == np.where(batch.key, 0.5, 1)).all()
    assert buffer.sample(100, beta=1).weight.min() == 0.25
    collector.collect(n_step=5)
    buffer.update_priorities([0, 1], [5, 5])
    assert (len(buffer), buffer.metrics()["priority_updates_stale"]) == (2, 2)


def test_a_uniform_buffer_has_unit_weights_and_no_priority_metrics():
    buffer = apex.ReplayBuffer(10, prioritized=False, seed=0)
    apex.Collector(counting(9), None, buffer).collect(n_step=2)
    buffer.update_priorities([0, 1], [1, 1e9])
    batch = buffer.sample(4000)
    assert batch.key.mean() == pytest.approx(0.5, abs=0.03)
    assert (batch.weight == 1).all()
    assert not [name for name in buffer.metrics() if "priorit" in name]


def test_a_value_that_is_not_finite_is_named_and_never_stored():
    buffer = apex.ReplayBuffer(10)
    envs = gym.vector.SyncVectorEnv([Faulty, lambda: Faulty("nan", at=3)])
    with pytest.raises(ValueError, match="reward is nan in environment 1 at step 3"):
        apex.Collector(envs, None, buffer).collect(n_step=9)
    assert set(buffer.sample(100).reward) == {1, 2}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: apex.Collector(counting(3)).collect(), "exactly one"),
        (lambda: apex.Collector(counting(3)).collect(n_step=1, n_episode=1), "exactly one"),
        (lambda: apex.Collector(counting(3)).collect(n_step=0), "1 or more"),
        (lambda: apex.Collector(Counting()), "make_vec"),
        (lambda: apex.Collector(counting(3, 3), lambda obs: 0).collect(n_step=1), r"shape \(2,\)"),
        (lambda: apex.ReplayBuffer(5).sample(1), "collect more"),
        (lambda: apex.ReplayBuffer(capacity=0), "capacity"),
        (lambda: apex.ReplayBuffer(gamma=1.5), "gamma"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mistake()
