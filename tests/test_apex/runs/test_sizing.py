"""Sizes that follow the measured load: the number of workers, their requests, and the advice."""

import math
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import apex
from actors.worker import CollectRequest, Worker
from apex.flows.replay import RatioPacer
from apex.metrics.counters import Counters
from apex.metrics.meter import Load
from apex.plan import machine
from apex.plan.devices import Hardware
from apex.plan.plan import make_plan
from apex.reporting.bottleneck import bottleneck
from apex.run.sizing import Sizing, workers_for
from apex.trial import Pace
from apex_plumbing import clock
from apex_plumbing.links import Lost
from building import checked, holding, planned, reports
from learner.execution import Execution
from processes import eventually, started

COUNTING = {"env.id": "toys:Counting", "algo.name": "dqn", "algo.hidden": [8]}


@pytest.mark.parametrize(
    ("settings", "step_seconds", "first"),
    [
        ({}, 1e-4, 1),
        ({}, 0.04, 4),  # The warm-up's 1,000 steps would take one worker over 30 s.
        ({}, 1.0, 8),
        ({"actors.threads": 16}, 0.035, 1),
        ({"actors.count": 5}, 1e-4, 5),
        ({"replay.samples_per_insert": None}, 1e-4, 8),  # No worker ever waits.
    ],
)
def test_auto_starts_the_workers_that_the_warm_up_needs(settings, step_seconds, first, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 32)
    monkeypatch.setattr(machine, "memory", lambda: 2**36)
    config, task = checked(COUNTING | settings)
    plan = make_plan(config, task._replace(pace=Pace(step=step_seconds)), local=False)
    assert (plan.counts.first_workers, plan.counts.workers) == (first, settings.get("actors.count", 8))


@pytest.mark.parametrize(
    ("busy_workers", "busy_learner", "wanted"),
    [(3.9, 0.5, 10), (3.9, 0.0, 32), (3.9, 0.9, 4), (2.0, 0.3, 4)],
)
def test_workers_are_added_only_while_the_learner_waits_for_them(busy_workers, busy_learner, wanted):
    assert workers_for(Load(0, 0, busy_workers, busy_learner), 4) == wanted


def sized(monkeypatch, workers, settings, request_seconds=2.0, stored=1000, **grown):
    """After 100 s in which the counters have grown so."""
    now = [0.0]
    monkeypatch.setattr(clock, "awake", lambda: now[0])
    plan = planned(COUNTING | settings)
    counters = Counters(plan.config, plan.roster, plan.capacities, 0)
    counters.shards = SimpleNamespace(live_stored=stored)
    counters.count("learner_updates_total", int(stored >= plan.config.replay.warmup))
    sizing = Sizing(
        plan.config, plan.counts._replace(first_workers=1, workers=2000), counters, request_seconds
    )
    sizing.look(workers, workers)
    now[0] = 100
    for name, amount in grown.items():
        counters.count(f"{name}_total", amount)
    return sizing, sizing.look(workers, workers)


@pytest.mark.parametrize(("ratio", "least"), [(None, 1000), (4, 100), (0.1, 1000)])
def test_a_crowds_requests_last_long_enough_for_100_calls_a_second(monkeypatch, ratio, least):
    """Both sides are busy half of the time. They could take 100,000 steps a second, and train on 40,000."""
    steps = {"env_steps": 5_000_000, "agent_steps": 5_000_000, "learner_steps_trained": 2_000_000}
    steps |= {"actors_busy_seconds": 50_000, "learner_busy_seconds": 50}
    sizing, _ = sized(monkeypatch, 1000, {"replay.samples_per_insert": ratio}, **steps)
    assert (sizing.least_request, sizing.request_seconds, sizing.extra_seconds) == (least, 10, 8)


def test_a_small_run_keeps_its_requests_and_local_mode_all_its_sizes(monkeypatch):
    work = {"env_steps": 10**7, "agent_steps": 10**7, "learner_steps_trained": 10**8}
    small, wanted = sized(monkeypatch, 8, {}, actors_busy_seconds=800, **work)
    assert (small.least_request, small.request_seconds, wanted) == (0, 2, 64)
    local, wanted = sized(monkeypatch, 64, {}, math.inf, actors_busy_seconds=6400, **work)
    assert (local.least_request, local.request_seconds, wanted) == (0, math.inf, 64)


@pytest.mark.parametrize(("stored", "wanted"), [(950, 2), (700, 6), (0, 16)])
def test_in_the_warm_up_workers_are_added_only_to_end_it_in_ten_seconds(monkeypatch, stored, wanted):
    """Two busy workers take ten steps a second, and the learner is idle."""
    work = {"env_steps": 1000, "agent_steps": 1000, "actors_busy_seconds": 200}
    assert sized(monkeypatch, 2, {}, stored=stored, **work)[1] == wanted


def test_the_lead_makes_room_for_two_long_requests_a_worker():
    sizes = {"envs": 4, "agents": 1, "largest_request": 64, "block": 1, "update_steps": 8}
    pacer = RatioPacer(None, 0, ratio=8, warmup=0, **sizes)
    pacer.workers, pacer.least_request = 50, 200
    assert list(iter(pacer.grant_steps, 0)) == [200] * 100


class Inbox(list):
    def add(self, table, chunk):
        self.append(chunk.steps)


class Refusing:
    def add(self, table, chunk):
        raise Lost("out of reach")


def test_a_long_request_is_sent_in_rounds_and_ends_early_if_no_shard_takes_them():
    spec = replace(planned(COUNTING | {"faults.deadline_seconds": 0.2}).cores.worker, round_steps=160)
    request = CollectRequest(1600, np.zeros(16))
    inbox = Inbox()
    result = Worker(spec, 0, [holding(inbox)]).collect(request, None)
    assert (result.collected.n_steps, len(inbox)) == (1600, 10)
    assert result.inserted == Counter(default=sum(inbox))
    assert Worker(spec, 0, [holding(Refusing())]).collect(request, None).collected.n_steps == 320


@pytest.mark.parametrize(
    ("device", "hardware", "update_seconds", "advice"),
    [
        ("cpu", Hardware(2, 0), 0.5, ""),
        ("cpu", Hardware(16, 0), 0.5, "; or, for the idle cores (13), raise learner.count"),
        ("cpu", Hardware(16, 0), 0.001, "; or, for the idle cores (13), raise learner.batch_size (this"),
        ("a GPU", Hardware(16, 1), 0.5, ""),
        ("a GPU", Hardware(16, 4), 0.5, "; or, for the idle GPUs (3), raise learner.count"),
        ("a GPU", Hardware(16, 4), 0.001, "; or, since the GPU is hardly used, raise learner.batch_size"),
    ],
)
def test_a_busy_learner_is_told_how_to_use_idle_hardware(device, hardware, update_seconds, advice):
    plan = planned(COUNTING)
    plan = replace(plan, placement=plan.placement._replace(is_local=False, hardware=hardware))
    rates = {"env_steps_total": 100, "actors_busy_seconds_total": 0.1, "learner_busy_seconds_total": 1.0}
    rates |= {"learner_updates_total": 1 / update_seconds, "learner_replay_wait_seconds_total": 0.0}
    shards = SimpleNamespace(live_stored=10**6)
    counters = SimpleNamespace(waiting_for=None, updates=1, rates=rates, shards=shards)
    counters.execution = Execution(device=device)
    rest = bottleneck(plan, counters, {"actors_alive": 1}).partition("(this changes learning)")[2]
    assert rest.startswith(advice) and bool(rest) == bool(advice)


ON_FIVE_CORES = """
import time, gymnasium, apex
from apex.plan import machine

class Slow(gymnasium.Wrapper):
    def step(self, action):
        time.sleep(0.01)
        return self.env.step(action)

machine.cores = lambda: 5
settings = {"env.id": "CartPole-v1", "env.wrappers": [Slow], "replay.warmup": 64, "algo.hidden": [8]}
apex.train(None, settings | {"stop.seconds": 250, "eval.episodes": 0, "learner.compile": False}, out="run")
"""


@pytest.mark.slow
def test_on_ray_auto_adds_workers_for_a_slow_environment_and_stays_auto(tmp_path):
    with started([sys.executable, "-c", ON_FIVE_CORES], tmp_path):
        eventually(lambda: reports(tmp_path / "run")[-1]["actors_alive"] == 3)
    [said] = [path.read_text() for path in tmp_path.glob("*.err")]
    assert "workers: 1 to 3 x 16 environments" in said
    assert "scaling to 3 workers, since the learner waits for steps" in said
    assert apex.load_config(tmp_path / "run" / "config.yaml").actors.count == "auto"
