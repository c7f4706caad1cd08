from dataclasses import replace

import numpy as np
import pytest

from apex.run.inline import InlineCore
from building import chunk, layout
from learner.feed import Feed, FeedPlan, merge
from replay_service.shard import Shard


def shards(*priorities, exponents=(1.0,)):
    """Shard s holds the observations 1000 s and up."""
    handles = []
    for index, given in enumerate(priorities):
        handles.append(InlineCore())
        handles[-1].core = Shard(layout(), 1000, exponents, seed=index)
        if len(given):
            made = chunk(layout(), [1] * len(given), first=1000 * index)
            handles[-1].core.add(replace(made, priorities=np.array(given, float)))
    return handles


def feed(handles, parts=(256,), beta=0.4):
    return Feed(handles, FeedPlan(40, parts, beta, deadline=5), np.random.default_rng(0))


def second_shards_share(columns):
    return columns["weight"][columns["now:obs"][..., 0] >= 1000].sum() / columns["weight"].sum()


def test_of_shards_with_masses_one_to_four_the_heavy_one_has_0_697_of_the_loss():
    columns = feed(shards([1] * 100, [4] * 100)).next().columns
    assert second_shards_share(columns) == pytest.approx(0.697, abs=0.001)
    assert (columns["weight"].max(axis=1) == 1).all()


def test_that_share_holds_when_the_split_followed_stale_masses():
    samples = [handle.core.sample((5120,), None) for handle in shards([1] * 100, [4] * 100)]
    block = merge(samples, FeedPlan(40, (256,), 0.4, 5), np.random.default_rng(0))
    assert second_shards_share(block.columns) == pytest.approx(0.697, abs=0.001)


def test_with_beta_one_every_step_weighs_alike_however_unequal_the_shards():
    rng = np.random.default_rng(0)
    columns = feed(shards(rng.uniform(1, 2, 300), rng.uniform(5, 9, 100), []), beta=1).next().columns
    assert second_shards_share(columns) == pytest.approx(100 / 400, abs=0.01)


def test_uniform_replay_has_unit_weights_and_draws_each_step_alike():
    block = feed(shards([1] * 300, [50] * 100, exponents=(None,))).next()
    assert (block.columns["weight"] == 1).all()
    assert second_shards_share(block.columns) == pytest.approx(0.25)
    assert not block.prioritized


def test_priorities_return_to_the_steps_they_were_computed_for():
    handles = shards([1] * 5, [1] * 5)
    source = feed(handles)
    block = source.next()
    source.next(block, block.columns["now:obs"][..., 0] + 1)
    for handle in handles:
        sample = handle.core.sample((50,), None)
        assert (sample.masses == sample.batch["now:obs"][:, 0] + 1).all()


def test_every_batch_keeps_its_kinds_of_draw_in_order():
    handles = shards([1e6], [1], exponents=(1.0, None, -1.0))
    obs = feed(handles, parts=(3, 20, 3)).next().columns["now:obs"][..., 0]
    assert (obs[:, :3] == 0).all()
    assert obs[:, 3:-3].mean() == 500
    assert (obs[:, -3:] == 1000).all()
