from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest

from apex_plumbing.links import Links, Lost
from building import chunk, holding, layout
from learner.feeds.block import Source, merge
from learner.feeds.replay import ReplayFeed, ReplayFeedSpec
from replay_service.storage.shard import Shard, ShardSpec, TableSpec


def shards(*priorities, rules=(1.0,)):
    """Shard s holds the observations 1000 s and up."""
    handles = []
    for index, given in enumerate(priorities):
        handles.append(holding(Shard(ShardSpec([TableSpec({"default": layout()}, 1000)], rules, seed=index))))
        if len(given):
            made = chunk(layout(), [1] * len(given), first=1000 * index)
            handles[-1].core.add(0, replace(made, priorities=np.array(given, float)))
    return handles


def feed(handles, parts=(256,), beta=0.4):
    return ReplayFeed(Links(handles, 5), ReplayFeedSpec(1, 40, parts, beta), np.random.default_rng(0))


def first_block(*args, **kwargs):
    return feed(*args, **kwargs).next({}, {})[0]


def first_obs(block):
    return block.columns["default"]["now:obs"][..., 0]


def second_shards_share(block):
    return block.weight[first_obs(block) >= 1000].sum() / block.weight.sum()


def test_of_shards_with_masses_one_to_four_the_heavy_one_has_0_697_of_the_loss():
    block = first_block(shards([1] * 100, [4] * 100))
    assert second_shards_share(block) == pytest.approx(0.697, abs=0.001)
    assert (block.weight.max(axis=1) == 1).all()


def test_that_share_holds_when_the_split_followed_stale_masses():
    samples = [handle.core.sample([(5120,)], {})[0] for handle in shards([1] * 100, [4] * 100)]
    block = merge(
        {Source(shard, 0): sample for shard, sample in enumerate(samples)},
        (256,),
        0.4,
        np.random.default_rng(0),
    )
    assert second_shards_share(block) == pytest.approx(0.697, abs=0.001)


def test_with_beta_one_every_step_weighs_alike_however_unequal_the_shards():
    rng = np.random.default_rng(0)
    block = first_block(shards(rng.uniform(1, 2, 300), rng.uniform(5, 9, 100), []), beta=1)
    assert second_shards_share(block) == pytest.approx(100 / 400, abs=0.01)


def test_uniform_replay_has_unit_weights_and_draws_each_step_alike():
    block = first_block(shards([1] * 300, [50] * 100, rules=("uniform",)))
    assert (block.weight == 1).all()
    assert second_shards_share(block) == pytest.approx(0.25)
    assert not block.prioritized


def test_priorities_return_to_the_steps_they_were_computed_for():
    handles = shards([1] * 5, [1] * 5)
    source = feed(handles)
    (block,) = source.next({}, {})
    source.next({}, block.feedback(first_obs(block) + 1))
    for handle in handles:
        (sample,) = handle.core.sample([(50,)], {})
        assert (sample.masses == sample.batches["default"]["now:obs"][:, 0] + 1).all()


def test_a_datasets_table_gives_its_part_with_weights_of_its_own_and_gets_its_priorities_back():
    shard = Shard(ShardSpec([TableSpec({"default": layout()}, 10)] * 2, (1.0,)))
    shard.add(0, replace(chunk(layout(), [1, 1]), priorities=np.array([1.0, 4.0])))
    shard.add(1, replace(chunk(layout(), [1, 1], first=1000), priorities=np.array([100.0, 900.0])))
    plan = ReplayFeedSpec(1, 4, (256,), 0.5, recorded=(192,))
    source = ReplayFeed(Links([holding(shard)], 5), plan, np.random.default_rng(0))
    (block,) = source.next({}, {})
    obs = first_obs(block)
    assert ((obs >= 1000) == (np.arange(256) >= 64)).all()
    weights = dict(zip(obs.ravel().tolist(), block.weight.ravel().tolist(), strict=True))
    assert weights == pytest.approx({0: 1, 1: 1 / 2, 1000: 1, 1001: 1 / 3})
    source.next({}, block.feedback(obs + 1))
    assert [sample.totals for sample in shard.sample([(0,), (0,)], {})] == [(1 + 2,), (1001 + 1002,)]


def test_every_batch_keeps_its_kinds_of_draw_in_order():
    obs = first_obs(first_block(shards([1e6], [1], rules=(1.0, "uniform", -1.0)), parts=(3, 20, 3)))
    assert (obs[:, :3] == 0).all()
    assert obs[:, 3:-3].mean() == 500
    assert (obs[:, -3:] == 1000).all()


@pytest.mark.parametrize("silent", [False, True], ids=["lost", "silent"])
def test_the_learner_goes_on_with_the_other_shards(monkeypatch, silent):
    monkeypatch.setattr("apex_plumbing.links.PATIENCE", 0.01)
    handles = shards([1] * 5, [1] * 5)
    source, answer = feed(handles), Future()
    assert first_obs(source.next({}, {})[0]).max() >= 1000
    if not silent:
        answer.set_exception(Lost())
    handles[1].call = lambda *_: answer
    blocks = [source.next({}, {})[0] for _ in range(3)]
    assert (first_obs(blocks[-1]).shape, first_obs(blocks[-1]).max()) == ((40, 256), 4)
