"""Real Atari frames on their way through replay."""

import pickle
import sys
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import torch

from actors.worker import CollectRequest
from apex.runtime.private_ray import private_ray
from apex.runtime.ray_core import RayCore
from apex.runtime.ray_host import Host
from learner.devices.transfer import Transfer
from learner.feeds.block import Source, merge
from learner.staging import Staged
from ours.cores import calls_a_second, make_cores
from replay_service.messages import Chunk, Feedback
from replay_service.storage.shard import Shard

CAPACITY = 32_000
PLAYED = 1600  # Steps, which are added again and again until a shard is full.
ENVS = 2
REQUEST = 100
TINY_NETWORK = {"algo.encoder": "ours.frames:Blind", "algo.hidden": [4]}  # The play is random anyway.


class Blind(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()

    def forward(self, inputs):
        return inputs["obs"].flatten(1)[:, :4]


def _played(preset, game, seed, compress):
    """A plan, and as many chunks of random play as fill its shard."""
    settings = TINY_NETWORK | {"env.id": f"ALE/{game}-v5", "actors.envs": ENVS, "seed": seed}
    settings |= {"replay.capacity": CAPACITY, "replay.warmup": PLAYED, "replay.compress": compress}
    cores = make_cores(preset, settings | {"learner.prefetch": 1, "learner.compile": False})
    chunks = []
    cores.shard.add = lambda table, chunk: chunks.append(Chunk(chunk.pieces, chunk.items))
    for left in range(PLAYED, 0, -REQUEST):
        cores.worker.collect(CollectRequest(REQUEST, np.ones(ENVS), flush=left == REQUEST), None)
    cores.worker.close()
    return cores.plan, chunks * (CAPACITY // PLAYED)


def stored(seed, game):
    """The bytes that a step takes in a shard."""
    found = {}
    for kind, compress in ("plain", False), ("compressed", True):
        plan, chunks = _played("atari", game, seed, compress)
        shard = Shard(plan.cores.shards[0])
        for chunk in chunks:
            shard.add(0, chunk)
        stats = {series.name: value for series, value in shard.stats().items()}
        found[f"{kind} bytes"] = stats["replay_bytes"] / stats["replay_steps_stored"]
    return found


def served(seed, preset, compress, seconds=1.5):
    """What a shard serves of Seaquest with two calls in flight, and what the learner then has to do."""
    plan, chunks = _played(preset, "Seaquest", seed, compress)
    count = plan.config.learner.batch_size
    steps = count * plan.config.algo.window().steps
    rng = np.random.default_rng(seed)
    with tempfile.TemporaryDirectory() as folder, private_ray(1, Path(folder, "ray.log")):
        import ray

        shard = RayCore(ray.remote(Host).remote(sys.path, 0))
        shard.build(partial(Shard, plan.cores.shards[0], 0)).result(600)
        for chunk in chunks:
            shard.call("add", 0, chunk).result(60)
        calls = deque(shard.call("sample", [(count,)], {}) for _ in range(2))

        def turn():
            (sample,) = calls.popleft().result(60)
            calls.append(shard.call("sample", [(count,)], {0: Feedback(sample.keys, rng.random(count), 0)}))

        for _ in range(12):  # The first replies fault the object store's pages in.
            turn()
        per_second = steps * calls_a_second(turn, seconds)
        replies = [call.result(60) for call in calls]
        return {
            "steps/s": per_second,
            "bytes sent for a step": np.mean([len(pickle.dumps(reply, 5)) for reply in replies]) / steps,
            "the learner's ms for a batch": _staging_ms(plan, replies[0][0], rng),
        }


def _staging_ms(plan, sample, rng):
    """The CPU time from a shard's reply to stacked bytes."""
    policies = plan.cores.worker.policies()
    times = []
    for _ in range(5):
        start = time.process_time()
        block = merge({Source(0, 0): sample}, (plan.config.learner.batch_size,), 0.4, rng)
        Staged(block, policies, Transfer(torch.device("cpu")), False)
        times.append(1000 * (time.process_time() - start))
    return np.median(times)
