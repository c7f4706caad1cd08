"""A run with very many simulated workers.

The loop, the pacer, the metrics and the calls through Ray are the real ones. The workers, the shards and the
learner are simulated, in one more process: each sleeps for as long as its work would take, and then gives a
real core's reply with the counts scaled. So the driver does all that it would do on a cluster.
"""

import asyncio
import copy
import math
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import apex
from actors.worker import CollectRequest
from apex.plan.machine import Capacity
from apex.plan.plan import make_plan
from apex.runtime.private_ray import private_ray
from apex.runtime.ray_core import RayCore
from apex.runtime.ray_runtime import RayRuntime
from ours.cores import make_cores

WORKERS = 2000
SPEED = 40_000  # Each worker's steps a second, as in CartPole.
LEARNER_SAMPLES = 70_000  # A second.
EPISODE = 1000
SETTLING, SECONDS = 25, 40
SETTINGS = {"env.id": "CartPole-v1", "algo.name": "dqn", "learner.batch_size": 512, "eval.episodes": 0}
SETTINGS |= {"learner.compile": False, "replay.warmup": 50_000, "replay.capacity": 2_000_000}
SETTINGS |= {"checkpoint.replay": False}  # The simulated shards hold none.


def real_replies():
    """One of each kind, from real cores."""
    plan, shard, worker, learner = make_cores(None, SETTINGS)
    _, weights = learner.train(0, 0)
    result = worker.collect(CollectRequest(4096, np.ones(16)), weights)
    progress, weights = learner.train(plan.calls.updates, 0)
    state = learner.training_state()
    return SimpleNamespace(
        result=result, progress=progress, weights=weights, state=state, stats=shard.stats()
    )


class Simulated:
    """Stands in for every core. Each core's calls run in order, and different cores' at the same time."""

    def __init__(self, replies, shards):
        self.replies = replies
        self.shards = shards
        self.turns = defaultdict(asyncio.Lock)
        self.steps = self.requests = 0

    async def nothing(self):
        pass

    async def call(self, core, method, *args):
        async with self.turns[core]:
            return await getattr(self, method)(*args)

    async def collect(self, request, weights):
        steps = int(min(request.steps, SPEED * request.seconds))
        await asyncio.sleep(steps / SPEED)
        self.steps += steps
        self.requests += 1
        real = self.replies.result.collected
        ended = partial(np.resize, new_shape=math.ceil(steps / EPISODE))
        episodes = {name: ended(getattr(real, name)) for name in ("returns", "lengths", "envs", "episodes")}
        episodes["agent_returns"] = {name: ended(values) for name, values in real.agent_returns.items()}
        stats = replace(real, n_steps=steps, n_agent_steps=steps, seconds=steps / SPEED, **episodes)
        return replace(self.replies.result, collected=stats, inserted=Counter(default=steps))

    async def train(self, updates, env_steps):
        samples = updates * SETTINGS["learner.batch_size"]
        await asyncio.sleep(seconds := samples / LEARNER_SAMPLES)
        progress = replace(
            self.replies.progress, updates=updates, steps=Counter(default=samples), seconds=seconds
        )
        return progress, self.replies.weights

    async def training_state(self):
        return self.replies.state

    async def stats(self):
        stats = copy.copy(self.replies.stats)
        for series in stats:
            if "steps_added" in series.name or "steps_stored" in series.name:
                stats[series] = self.steps // self.shards
        return stats

    async def count_requests(self):
        return self.requests


class OneOfMany:
    """Makes a method of the one actor look like that of a core's own."""

    def __init__(self, method, core):
        self.method = method
        self.core = core

    def options(self, **options):
        return OneOfMany(self.method.options(**options), self.core)

    def remote(self, *args):
        return self.method.remote(self.core, *args)


class CrowdRuntime(RayRuntime):
    def __init__(self, plan, log, actor):
        super().__init__(replace(plan, placement=plan.placement._replace(cluster=None)), log)
        self.actor = actor

    def spawn(self, role, index):
        nothing = SimpleNamespace(remote=lambda *_: self.actor.nothing.remote())
        return RayCore(
            SimpleNamespace(placed=nothing, build=nothing, call=OneOfMany(self.actor.call, (role, index)))
        )

    def end(self, core, gently):
        raise RuntimeError("a simulated core missed its deadline")


def measure(seed):
    """The share of a core that the driver's whole process takes, its calls a second, and the workers' use."""
    replies = real_replies()
    nodes = WORKERS // 60 + 1
    cluster = Capacity((64.0,) * nodes, (0.0,) * nodes, (2**38,) * nodes, autoscaled=False)
    actors = []
    readings = []

    @contextmanager
    def runtime(plan, log):
        with private_ray(1, log):
            import ray

            host = ray.remote(max_concurrency=3 * WORKERS + 1000)(Simulated)
            actors.append(host.remote(replies, len(plan.capacities)))
            yield CrowdRuntime(plan, log, actors[0])

    def read(run):
        if run.report["train_seconds"] >= SETTLING + SECONDS * len(readings) and len(readings) < 2:
            requests = sys.modules["ray"].get(actors[0].count_requests.remote(), timeout=60)
            readings.append([time.monotonic(), time.process_time(), requests, run.report["env_steps"]])
        if len(readings) == 2:
            raise apex.RunError("measured")  # A stop would wait for the last requests.

    settings = SETTINGS | {"actors.count": WORKERS, "replay.samples_per_insert": None, "seed": seed}
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch("apex.run.train.ray_runtime", runtime),
        # Should the run get its runtime another way, it must fail rather than start 2,000 real processes.
        mock.patch.object(RayRuntime, "spawn", side_effect=RuntimeError("a real process was asked for")),
        mock.patch(
            "apex.run.train.make_plan", lambda config, task, *_: make_plan(config, task, False, cluster)
        ),
    ):
        try:
            apex.train(None, settings | {"stop.seconds": 600}, out=Path(folder), callbacks=[read], quiet=True)
        except apex.RunError:
            if len(readings) < 2:
                raise
    seconds, cpu, requests, steps = np.subtract(readings[1], readings[0])
    return {
        "the driver's cores": cpu / seconds,
        "requests/s": requests / seconds,
        "% of the possible steps": 100 * steps / seconds / (WORKERS * SPEED),
    }
