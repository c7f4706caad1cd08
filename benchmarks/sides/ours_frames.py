"""Real Atari frames on their way through replay. `served` runs on the release's code too."""

import itertools
import pickle
import sys
import tempfile
import time
from collections import defaultdict, deque
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import torch
from work import rate

import apex
from actors.worker import CollectRequest, Worker
from apex.plan.checks import check_config
from apex.plan.plan import make_plan
from apex.runtime.inline import InlineCore
from apex.runtime.private_ray import private_ray
from apex.runtime.ray_core import RayCore
from apex.runtime.ray_host import Host
from learner.devices.transfer import Transfer
from learner.feeds.block import Source, merge
from learner.staging import Staged
from replay_service.messages import Chunk, Feedback
from replay_service.storage.shard import Shard

IS_RELEASE = False
PRESETS = {"DQN": "atari", "R2D2": "atari-r2d2"}
CAPACITY = 32_000
PLAYED = 1600  # Steps, which are added again and again until a shard is full.
ENVS = 2
REQUEST = 100
TINY_NETWORK = {"algo.encoder": "ours_frames:Blind", "algo.hidden": [4]}  # The play is random anyway.


class Blind(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, inputs):
        return inputs["obs"].flatten(1)[:, :4]


@cache
def _checked(algorithm, game):
    settings = TINY_NETWORK | {"env.id": f"ALE/{game}-v5", "actors.envs": ENVS}
    settings |= {"replay.capacity": CAPACITY, "replay.warmup": PLAYED, "learner.prefetch": 1}
    return check_config(apex.load_config(PRESETS[algorithm], settings))


def _plan(algorithm, game, seed, compress):
    """Checking a config loads the game, which is slow, so that is done once for all seeds."""
    checked = _checked(algorithm, game)
    replay = checked.config.replay.model_copy(update={} if IS_RELEASE else {"compress": compress})
    config = checked.config.model_copy(update={"seed": seed, "replay": replay})
    return make_plan(checked._replace(config=config), local=True)


@cache
def _played(algorithm, game, seed):
    """A worker's chunks of random play. A shard compresses them itself, if it should."""
    torch.set_num_threads(1)
    plan = _plan(algorithm, game, seed, False)
    chunks = []
    shard = InlineCore()
    shard.build(partial(Shard, plan.cores.shards[0], 0)).result()
    shard.core.add = lambda table, chunk: chunks.append(Chunk(chunk.pieces, chunk.items))
    worker = Worker(plan.cores.worker, 0, [shard])
    for left in range(PLAYED, 0, -REQUEST):
        worker.collect(CollectRequest(REQUEST, np.ones(ENVS), flush=left == REQUEST), None)
    worker.close()
    return chunks


def _fill(add, chunks):
    for chunk in chunks * (CAPACITY // PLAYED):
        add(chunk)


def _filled_shard(algorithm, game, seed, compress):
    shard = Shard(_plan(algorithm, game, seed, compress).cores.shards[0])
    _fill(partial(shard.add, 0), _played(algorithm, game, seed))
    return shard


def _cpu_seconds():
    """Of this process and all of Ray's."""
    own = psutil.Process()
    return sum(sum(process.cpu_times()[:2]) for process in [own, *own.children(recursive=True)])


def served(seeds, seconds):
    """By algorithm and kind of replay, each seed's figures for a shard with two calls in flight."""
    kinds = {"the release": False} if IS_RELEASE else {"plain": False, "compressed": True}
    found = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder, private_ray(1, Path(folder, "ray.log")):
        import ray

        core = RayCore(ray.remote(Host).remote(sys.path, 0))
        for algorithm, seed, kind in itertools.product(PRESETS, seeds, kinds):
            plan = _plan(algorithm, "Seaquest", seed, kinds[kind])
            core.build(partial(Shard, plan.cores.shards[0], 0)).result(600)
            _fill(lambda chunk: core.call("add", 0, chunk).result(60), _played(algorithm, "Seaquest", seed))
            found[algorithm][kind].append(_serve(core, plan.config, seconds))
    return found


def _serve(core, config, seconds):
    count = config.learner.batch_size
    steps = count * config.algo.window().steps
    rng = np.random.default_rng(config.seed)
    calls = deque(core.call("sample", [(count,)], {}) for _ in range(2))
    turns = itertools.count()

    def turn():
        (sample,) = calls.popleft().result(60)
        calls.append(core.call("sample", [(count,)], {0: Feedback(sample.keys, rng.random(count), 0)}))
        next(turns)

    for _ in range(12):  # The first replies fault the object store's pages in.
        turn()
    turns = itertools.count()
    before = _cpu_seconds()
    per_second = steps * rate(turn, seconds)
    per_cpu_second = steps * next(turns) / (_cpu_seconds() - before)
    sizes = [len(pickle.dumps(call.result(60), protocol=5)) for call in calls]
    return {"steps/s": per_second, "steps/CPU s": per_cpu_second, "bytes": np.mean(sizes) / steps}


def _stored_bytes(game, seed, compress):
    stats = {
        series.name: value for series, value in _filled_shard("DQN", game, seed, compress).stats().items()
    }
    return stats["replay_bytes"] / stats["replay_steps_stored"]


def _staging_ms(algorithm, seed):
    """From a shard's reply to stacked bytes. `stacked by the shard` is the release's way."""
    plan = _plan(algorithm, "Seaquest", seed, False)
    count = plan.config.learner.batch_size
    plain, compressed = (
        _filled_shard(algorithm, "Seaquest", seed, compress).sample([(count,)], {})[0]
        for compress in (False, True)
    )
    stacked = replace(plain, batches={"default": plain.stacked("default")}, frames={})
    policies = plan.cores.worker.policies()
    found = {}
    for kind, sample in {"stacked by the shard": stacked, "plain": plain, "compressed": compressed}.items():
        times = []
        for _ in range(5):
            start = time.process_time()
            block = merge({Source(0, 0): sample}, (count,), 0.4, np.random.default_rng(seed))
            Staged(block, policies, Transfer(torch.device("cpu")), False)
            times.append(1000 * (time.process_time() - start))
        found[kind] = np.median(times)
    return found


def everything(seeds, seconds):
    """In one process, so that each game is played once."""
    return {
        "served": served(seeds, seconds),
        "stored": {
            game: [
                {"plain": _stored_bytes(game, seed, False), "compressed": _stored_bytes(game, seed, True)}
                for seed in seeds
            ]
            for game in ("Pong", "Seaquest")
        },
        "staged": {algorithm: [_staging_ms(algorithm, seed) for seed in seeds] for algorithm in PRESETS},
    }
