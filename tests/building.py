"""Builds the product's parts for tests."""

import json
import os
from pathlib import Path

import numpy as np
from gymnasium import spaces

from actors.envs.reading.spaces import describe
from actors.recording.recorder import Recorder
from actors.worker import Worker
from apex.checkpoint.folder import Saved
from apex.checkpoint.opponents import with_opponents
from apex.configure import configure
from apex.plan.plan import make_plan
from apex.runtime.inline import InlineCore
from apex.task.checks import check_task
from apex.task.look import Look
from apex_plumbing.packages import PACKAGES
from learner.learner import Learner
from replay_service.data.layout import Layout
from replay_service.data.rows import COUNTED_AS_ALL
from replay_service.data.views import Views
from replay_service.data.window import Window
from replay_service.storage.shard import Shard

ROOT = Path(__file__).parents[1]
SOURCES = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
TOYS = os.pathsep.join([str(ROOT / "tests/environments"), str(ROOT / "tests")])  # As a PYTHONPATH.
SCALAR = describe(spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2))


def layout(window=None, views=None, piece=1):
    return Layout(Views(SCALAR.model_copy(update={"views": views or {}})), window or Window(0.5), piece)


def row(obs, step, *, reward=0.0, end=None, env=0, episode=0):
    """One row, as a collector gives it to a recorder."""
    return {
        "obs": np.array([[obs]], np.float32),
        "reward": np.array([reward], np.float32),
        "terminated": np.array([end == "terminated"]),
        "truncated": np.array([end == "truncated"]),
        "step": np.array([step], np.int32),
        "tick": np.array([step], np.int32),
        "env": np.array([env], np.int32),
        "lane": np.array([env], np.int32),
        "agent": np.zeros(1, np.int16),
        "counted_as": np.array([COUNTED_AS_ALL], np.uint8),
        "episode": np.array([episode]),
        "action": np.array([step % 2]),
        "version": np.zeros(1, np.int32),
    }


def chunk(layout, rewards, end="terminated", first=0):
    """One episode as one chunk. Its observations count up from `first`."""
    chunks = []
    recorder = Recorder({"default": layout}, chunks.append, 10**6)
    for step, reward in enumerate([0, *rewards]):
        ending = end if step == len(rewards) else None
        recorder.add({"default": row(first + step, step, reward=reward, end=ending)})
    recorder.cut(flush=True)
    return chunks[0]


def checked(settings, source=None, learnt=None):
    """A decided config, and its task."""
    with Look() as look:
        return check_task(configure(source, settings, look), look, learnt)


def planned(settings, source=None):
    config, task = checked(settings, source)
    return make_plan(config, with_opponents(config, task), local=True)


def holding(core):
    """A handle for a core in this process."""
    handle = InlineCore()
    handle.core = core
    return handle


def cores(plan):
    """A plan's first shard, worker and learner, joined up, with no loop to drive them."""
    shard = Shard(plan.cores.shards[0], 0)
    return (
        shard,
        Worker(plan.cores.worker, 0, [holding(shard)]),
        Learner(plan.cores.learner, 0, [holding(shard)]),
    )


def saved_arrays(run, name="agent"):
    return {key: array.tobytes() for key, array in Saved(Path(run, "checkpoints/latest")).read(name).items()}


def reports(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


def summary(run):
    return json.loads((Path(run) / "summary.json").read_text())


def scrape(run):
    """The run's last scrape, as {(name, label values): value}."""
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families((Path(run) / "metrics.prom").read_text())
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
