"""The plan counts what a run will hold, and a worker holds no more than the plan says."""

import pickle
import re
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
import torch

import apex
from actors.worker import CollectRequest
from apex.plan import machine, sizes
from apex.plan.machine import Capacity
from apex.plan.plan import make_plan
from building import checked, cores

GIB = 2**30
CAMERA = {"env.id": "toy_sizes:Camera", "algo.name": "dqn", "algo.hidden": [8], "learner.batch_size": 8}
CAMERA |= {"replay.warmup": 100, "algo.encoder": "toy_spaces:Dawdling"}
PLAIN = {"replay.compress": False}


@pytest.fixture
def memory(monkeypatch):
    """Make this a machine with so many GiB, 16 cores and no GPU."""
    monkeypatch.setattr(machine, "cores", lambda: 16)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    return lambda gib: monkeypatch.setattr(machine, "memory", lambda: int(gib * GIB))


def plan(source, settings, cluster=None, local=False):
    return make_plan(*checked(settings, source), local, cluster)


def image_share(plan):
    return plan.cores.shards[0].tables[0].image_share


def nodes(*gib, autoscaled=False):
    return Capacity((8.0,) * len(gib), (0.0,) * len(gib), tuple(size * GIB for size in gib), autoscaled)


@pytest.mark.parametrize("local", [False, True])
def test_plain_atari_is_refused_on_16_gib_with_a_capacity_that_fits(memory, local):
    memory(16)
    with pytest.raises(apex.ConfigError, match=r"replay\.capacity=2000000 needs .* 16\.0 GiB") as refusal:
        plan("atari", PLAIN, local=local)
    parts = ["replay", "workers", "the learner", "the driver", *["shards", "the object store"] * (not local)]
    assert [part for part in parts if not re.search(rf"{part} [\d.]+ [MG]iB", str(refusal.value))] == []
    fits = int(re.search(r"(\d+) steps would fit", str(refusal.value))[1])
    assert plan("atari", PLAIN | {"replay.capacity": fits}, local=local).capacities == ((fits,),)


def test_compressed_images_get_the_memory_that_can_be_spared_and_no_more_than_noise_needs(memory):
    atari = checked({}, "atari")
    memory(16)
    tight = make_plan(*atari, local=False)
    assert tight.capacities == ((2_000_000,),)
    assert 1 / 6 < image_share(tight) < 1
    assert image_share(tight) * 2_000_000 * 84 * 84 < tight.placement.memory < 0.9 * 16 * GIB
    assert tight.counts.most_workers > tight.counts.workers
    memory(64)
    assert image_share(make_plan(*atari, local=False)) == 1
    memory(5)
    with pytest.raises(apex.ConfigError, match=r"replay\.capacity=2000000 needs .* steps would fit"):
        make_plan(*atari, local=True)


def test_an_automatic_capacity_is_larger_when_compressed_and_keeps_to_the_same_memory(memory):
    memory(16)
    stacking = CAMERA | {"views.frames": 2}
    plain, compressed = (plan(None, stacking | {"replay.compress": on}, local=True) for on in (False, True))
    assert compressed.capacities[0][0] > 5 * plain.capacities[0][0]
    assert compressed.placement.memory == pytest.approx(plain.placement.memory, rel=0.01)


@pytest.mark.parametrize("cluster", [nodes(16, autoscaled=True), nodes(autoscaled=True), nodes(64, 8)])
def test_a_shard_must_fit_on_its_node_whether_or_not_more_nodes_may_come(memory, cluster):
    memory(16)
    settings = CAMERA | {"replay.shards": 2, "actors.count": 2, "actors.envs": 2}
    with pytest.raises(apex.ConfigError, match=r"replay\.capacity=20000 needs .* of a node"):
        plan(None, settings | {"replay.capacity": 20_000}, cluster)
    assert plan(None, settings | {"replay.capacity": 6000}, cluster).capacities == ((3000,), (3000,))


def test_workers_that_wait_for_an_autoscaler_take_no_memory_here(memory):
    assert plan("cartpole", {"actors.count": 500}, nodes(8, autoscaled=True)).counts.workers == 500


def test_a_node_with_only_a_gpu_takes_the_learner_and_no_shard(memory):
    cluster = Capacity((8.0, 0.0), (0.0, 1.0), (32 * GIB, 4 * GIB), autoscaled=False)
    settings = CAMERA | {"replay.shards": 2, "replay.capacity": 10_000, "learner.device": "cuda"}
    assert plan(None, settings, cluster).counts.workers == 6
    with pytest.raises(apex.ConfigError, match=r"\(the learner .* of the 4\.0 GiB of a node"):
        plan(None, settings | {"learner.batch_size": 512}, cluster)


def test_automatic_sizes_shrink_to_what_fits_when_observations_are_large(memory):
    memory(6)
    assert plan("cartpole", {"actors.count": "auto"}).counts.workers == 8
    large = plan(None, CAMERA)
    assert (large.counts.workers, large.counts.most_workers) == (2, 2)
    assert 100 <= large.capacities[0][0] < 1200


@pytest.mark.parametrize(("settings", "remedy"), [
    ({"learner.batch_size": 4096, "learner.prefetch": 100}, "lower learner.batch_size, learner.prefetch"),
    ({"actors.envs": 10_000}, "lower actors.count or actors.envs"),
    ({"replay.shards": 1000, "replay.warmup": 1000}, "lower replay.shards"),
    ({"replay.warmup": 10**6}, "replay.warmup=1000000 needs"),
    ({"algo.name": "ppo", "replay.warmup": 0, "algo.max_lag": 10**5}, "learner.batch_size or algo.max_lag"),
    ({"algo.hidden": [24_000] * 3}, "algo.hidden: the networks need"),
    ({"algo.name": "r2d2", "algo.lstm": 11_000}, "algo.hidden: the networks need"),
])  # fmt: skip
def test_sizes_that_are_each_legal_are_refused_together_with_what_to_lower(memory, settings, remedy):
    memory(16)
    with pytest.raises(apex.ConfigError, match=re.escape(remedy)):
        plan(None, CAMERA | settings)


@pytest.mark.parametrize("envs", [8, 16])
def test_a_worker_holds_a_bounded_number_of_bytes_and_its_shard_has_room_for_the_seams(monkeypatch, envs):
    monkeypatch.setattr(sizes, "_UNSENT_BYTES", bound := 2 * 2**20)  # A hundredth, as the pictures are.
    settings = {"env.kwargs.side": 58, "actors.envs": envs, "replay.capacity": 1000}
    small = plan(None, CAMERA | settings, local=True)
    shard, worker, learner = cores(small)
    weights = {"default": learner.trainers["default"].weights()}

    def collect(steps):
        for _ in range(steps // envs):
            worker.collect(CollectRequest(envs, np.ones(envs)), weights)

    collect(1500)
    tracemalloc.start()
    try:
        collect(1500)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert bound < peak < 3.5 * bound
    [layout] = small.live_tables[0].values()
    counted = 1000 * sizes.row_bytes(layout) * layout.rows_per_step
    assert len(pickle.dumps(shard)) == pytest.approx(counted, rel=0.1)


@pytest.mark.parametrize(("free", "store"), [(2 * GIB, int(1.8 * GIB)), (8 * GIB, None)])
def test_rays_object_store_is_kept_within_shared_memory(memory, monkeypatch, tmp_path, free, store):
    memory(16)
    monkeypatch.setattr(machine, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(machine.shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(free))
    assert machine.object_store_bytes() == store
    free = 2**26  # A container's default.
    with pytest.warns(UserWarning, match="goes to disk.*--shm-size"):
        assert machine.object_store_bytes() is None
