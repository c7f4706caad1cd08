from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actors.recording.recorder import Recorder
from building import chunk, layout, row
from replay_service.data.seen_rewards import SeenRewards
from replay_service.data.window import Window
from replay_service.messages import Feedback
from replay_service.storage.shard import Shard, ShardSpec, TableSpec
from replay_service.storage.table import Table


def table(capacity, rules=(1.0,), window=None, priorities=None):
    made = Table({"default": layout(window)}, capacity, rules, np.random.default_rng(0))
    made.layout = layout(window)
    if priorities is not None:
        made.add(replace(chunk(made.layout, [1] * len(priorities)), priorities=np.array(priorities, float)))
    return made


def counts(table):
    table.report(stats := {})
    return {series.name.removeprefix("replay_").removesuffix("_total"): n for series, n in stats.items()}


def frequencies(keys, count):
    return np.bincount(keys, minlength=count) / len(keys)


adds = st.tuples(st.just("add"), st.lists(st.integers(1, 9), min_size=1, max_size=12))
updates = st.tuples(st.just("update"), st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9)), min_size=1))


@given(
    st.integers(1, 20), st.sampled_from([None, 0.5]), st.integers(1, 4), st.lists(adds | updates, max_size=15)
)
def test_the_table_agrees_with_a_dict_of_transitions(capacity, exponent, n, operations):
    real = table(capacity, (exponent or "uniform",), Window(0.5, n))
    model, next_key, added, stale = {}, 0, 0, 0
    for kind, values in operations:
        if kind == "add":  # An episode whose rewards are also its priorities.
            first = 100 * added
            real.add(replace(chunk(real.layout, values, first=first), priorities=np.array(values, float)))
            for t in range(len(values)):
                reward = sum(0.5**k * value for k, value in enumerate(values[t : t + n]))
                model[next_key] = [values[t], (first + t, reward, first + min(t + n, len(values)))]
                next_key += 1
            model, added = dict(list(model.items())[-capacity:]), added + len(values)
        elif exponent:
            real.update(*map(np.array, zip(*values, strict=True)))
            for key, priority in values:
                stale += key not in model
                model.get(key, [None])[0] = priority

        sample, stats = real.sample((50,)), counts(real)
        assert stats["steps_stored"] == len(model)
        assert (stats["steps_added"], stats["steps_evicted"]) == (added, added - len(model))
        assert stats.get("priority_updates_stale", 0) == stale
        assert sample.totals[0] == pytest.approx(
            sum(priority ** (exponent or 0) for priority, _ in model.values())
        )
        for i, key in enumerate(sample.keys):
            found = (
                sample.batches["default"]["now:obs"][i, 0],
                sample.batches["default"]["reward"][i],
                sample.batches["default"]["next:obs"][i, 0],
            )
            assert found == model[key][1]
            assert sample.masses is None or sample.masses[i] == pytest.approx(model[key][0] ** exponent)


@pytest.mark.parametrize(
    ("exponent", "expected"),
    [(0.5, [1 / 7, 2 / 7, 4 / 7]), (-0.5, [4 / 7, 2 / 7, 1 / 7]), ("uniform", [1 / 3] * 3)],
)
def test_draws_follow_the_masses(exponent, expected):
    keys = table(500, (exponent,), priorities=[1, 4, 16]).sample((40_000,)).keys
    assert frequencies(keys, 3) == pytest.approx(expected, abs=0.01)


def test_each_kind_of_draw_has_its_own_part_of_a_sample():
    sample = table(9, (1.0, "uniform", -1.0), priorities=[1, 1e6]).sample((20, 400, 20))
    assert set(sample.keys[:20]) == {1}
    assert set(sample.keys[20:-20]) == {0, 1}
    assert set(sample.keys[-20:]) == {0}


def test_an_item_without_a_priority_gets_the_highest_with_alpha_applied_once():
    real = table(5, (0.5,), priorities=[100])
    real.add(chunk(real.layout, [1]))
    assert set(real.sample((50,)).masses) == {10}


def test_zero_priorities_can_still_be_drawn():
    sample = table(5, priorities=[0, 0]).sample((50,))
    assert set(sample.keys) == {0, 1}
    assert (sample.masses > 0).all()


@pytest.mark.parametrize("bad", [-1e-5, np.nan, np.inf])
def test_a_bad_priority_is_refused_and_changes_nothing(bad):
    real = table(5, priorities=[1, 2])
    with pytest.raises(ValueError, match="finite and not negative"):
        real.update(np.array([0, 1]), np.array([5, bad]))
    assert real.sample((1,)).totals == (3,)


def test_sequences_fill_the_capacity_in_steps_and_short_episodes_grow_the_rings():
    real = table(40, window=Window(0.5, 2, length=8, burn_in=3, stride=4))
    for episode in range(60):
        real.add(chunk(real.layout, [1] * (1 if episode < 50 else 9), first=100 * episode))
        sample = real.sample((30,))
        obs, present = sample.batches["default"]["now:obs"][..., 0], sample.batches["default"]["present"]
        assert (np.diff(obs)[present[:, 1:] & present[:, :-1]] == 1).all()
        assert min(episode + 1, 37) <= real.steps <= 40


def test_each_observation_is_stored_once():
    real = table(1000, window=Window(0.5, 3))
    made = chunk(real.layout, [1] * 1000)
    rows, anchors = made.pieces["default"]
    assert len(rows["obs"]) == 1001
    real.add(made)
    bookkeeping = 1000 * (4 + 4)  # Each anchor's count of draws, and how far back later ones read.
    assert counts(real)["bytes"] == sum(column.nbytes for column in (rows | anchors).values()) + bookkeeping


def test_feedback_for_another_serial_is_dropped_and_counted():
    shard = Shard(ShardSpec([TableSpec({"default": layout()}, 10)], (1.0,)), serial=2)
    shard.add(0, chunk(layout(), [1, 1]))
    for serial, total in ((1, 2), (2, 10)):
        feedback = Feedback(np.array([0]), np.array([9.0]), serial)
        assert shard.sample([(1,)], {0: feedback})[0].totals == (total,)
    found = {series.name: value for series, value in shard.stats().items()}
    assert (found["replay_priority_updates_total"], found["replay_priority_updates_stale_total"]) == (1, 1)


def test_read_only_chunks_are_copied():
    real = table(5)
    made = replace(chunk(real.layout, [1, 2]), priorities=np.zeros(2))
    rows, anchors = made.pieces["default"]
    for array in (*rows.values(), *anchors.values(), made.priorities):
        array.flags.writeable = False
    real.add(made)
    assert set(real.sample((30,)).batches["default"]["reward"]) == {1, 2}


def test_a_queue_gives_each_step_once_oldest_first():
    real = table(10, ("fifo",))
    for first in (0, 100):
        real.add(chunk(real.layout, [1] * 3, first=first))
    drawn = [real.sample((4,)).batches["default"]["now:obs"].ravel().tolist() for _ in range(2)]
    assert drawn == [[0, 1, 2, 100], [101, 102]]
    assert (real.sample((4,)).batches, counts(real)["steps_stored"]) == ({}, 0)


def test_each_reward_is_seen_once_though_pieces_overlap_and_steps_are_evicted():
    cut, chunks = layout(Window(0.5, 3, reward_clip=50), piece=2), []
    recorder = Recorder({"default": cut}, chunks.append, 1)
    for step, reward in enumerate([0, 1, 2, 3, 99, 4, 5, 6, 7, 8]):
        recorder.add({"default": row(step, step, reward=reward, end="terminated" if step == 9 else None)})
        recorder.cut(flush=False)
    small = Table({"default": cut}, 2, ("uniform",), np.random.default_rng(0))
    for each in chunks:
        small.add(each)
    assert len(chunks) > 1
    assert small.sample((1,)).rewards["default"]["reward"] == SeenRewards(
        (1, 2, 3, 4), (50, 8, 7, 6), 9, 9, 8
    )


def test_a_reward_that_a_team_shares_is_seen_once():
    team, chunks = replace(layout(), agents=("a", "b", "c")), []
    recorder = Recorder({"default": team}, chunks.append, 10**6)
    for step, rewards in enumerate([(0, 0, 0), (9, 9, 9), (1, 2, 2)]):
        for agent, reward in enumerate(rewards):
            own = row(step, step, reward=reward, end="truncated" if step == 2 else None)
            recorder.add({"default": own | {"lane": np.int32([agent]), "agent": np.int16([agent])}})
    recorder.cut(flush=True)
    shared = Table({"default": team}, 9, ("uniform",), np.random.default_rng(0))
    shared.add(chunks[0])
    assert shared.sample((1,)).rewards["default"]["reward"].highest == (9, 2, 1)
