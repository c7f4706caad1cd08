"""A run under load, and in the memory and the cores that it is given."""

import copyreg
import pickle
import re
import sys
import threading
from queue import SimpleQueue

import numpy as np
import psutil
import pytest

import apex
from actors.worker import CollectRequest, Worker
from apex.plan import machine
from building import cores, planned, reports, summary
from processes import eventually, family, finished, started
from toy_spaces import Seeded, tiny

ALGORITHMS = ["dqn", "sac", "r2d2", "ppo"]
GIB = 2**30


def run(settings, out):
    return apex.train(None, settings, out=out, local=True, quiet=True)


def strict(algo, steps=48, **kwargs):
    return tiny(algo, "Strict", steps, action="unit" if algo == "sac" else "bit", **kwargs)


@pytest.fixture
def limits(tmp_path_factory, monkeypatch):
    """Put this process into control groups with the given files, on a host of 64 cores."""
    root = tmp_path_factory.mktemp("cgroup")
    monkeypatch.setattr(machine, "CGROUP", root)
    monkeypatch.setattr(machine, "MEMBERSHIP", root / "own")
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda _: range(64), raising=False)

    def limits(files):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(f"{text}\n")

    return limits


@pytest.mark.parametrize("files", [
    {"own": "0::/", "memory.max": 4 * GIB, "cpu.max": "550000 100000"},
    {"own": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": 4 * GIB}
    | {"memory.max": 8 * GIB, "job/step/cpu.max": "600000 100000", "job/cpu.max": "max 100000"},
    {"own": "4:memory:/docker/a\n1:cpu,cpuacct:/docker/a", "memory/memory.limit_in_bytes": 4 * GIB}
    | {"cpu/cpu.cfs_quota_us": 600000, "cpu/cpu.cfs_period_us": 100000},
], ids=["container", "batch job", "version 1"])  # fmt: skip
def test_automatic_sizes_follow_a_control_groups_limits(limits, files):
    limits(files)
    assert (machine.cores(), machine.memory()) == (6, 4 * GIB)
    plan = planned({"env.id": "toy_spaces:Strict", "env.kwargs.obs": "planes"})
    assert 0.8 * GIB < plan.capacities[0][0] * 3 * 64 * 64 < GIB


@pytest.mark.parametrize("files", [
    {},
    {"own": "0::/", "memory.max": "max", "cpu.max": "max 100000"},
    {"memory/memory.limit_in_bytes": 2**63 - 4096}
    | {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000},
])  # fmt: skip
def test_without_limits_the_whole_machine_counts(limits, files):
    limits(files)
    assert (machine.cores(), machine.memory()) == (64, psutil.virtual_memory().total)


@pytest.mark.parametrize("algo", ["dqn", "sac", "r2d2"])
def test_a_replay_that_cannot_fit_is_refused_with_its_bytes_and_a_capacity_that_fits(limits, tmp_path, algo):
    limits({"memory.max": GIB})
    settings = strict(algo, obs="planes")
    with pytest.raises(apex.ConfigError, match=r"of the 1\.0 GiB of this machine") as refusal:
        run(settings | {"replay.capacity": 10**6}, tmp_path / "run")
    needed, fits = re.search(r"needs ([\d,]+) bytes .* (\d+) steps would fit", str(refusal.value)).groups()
    assert int(needed.replace(",", "")) == pytest.approx(10**6 * 3 * 64 * 64, rel=0.1)
    assert planned(settings | {"replay.capacity": int(fits)}).capacities == ((int(fits),),)
    assert not list(tmp_path.iterdir())


def test_more_workers_than_fit_in_memory_are_refused_at_once(limits, tmp_path):
    limits({"memory.max": 3 * GIB})
    with pytest.raises(apex.ConfigError, match=r"actors\.count=50 is above 5, the most that fit in memory"):
        apex.train("cartpole", {"actors.count": 50, "replay.shards": 2}, out=tmp_path)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_memory_and_cost_level_off_under_very_many_short_episodes(algo, monkeypatch):
    monkeypatch.setitem(copyreg.dispatch_table, threading.Event, lambda event: (threading.Event, ()))
    monkeypatch.setitem(copyreg.dispatch_table, SimpleQueue, lambda queue: (list, ([0] * queue.qsize(),)))
    settings = strict(algo) | {"env.id": "toys:Steady", "actors.envs": 4}
    settings |= {"env.kwargs": {"truncates": False, "continuous": algo == "sac"}}
    plan = planned(settings | ({"learner.batch_size": 48} if algo == "ppo" else {"replay.capacity": 100}))
    shard, worker, learner = cores(plan)

    def work(rounds):
        for _ in range(rounds):
            learner.train(1, 0.0)
            worker.collect(CollectRequest(48, np.full(4, 0.5)), weights())

    def weights():
        return {"default": learner.trainers["default"].weights()}

    def measure():
        calls = []
        sys.setprofile(lambda *event: calls.append(None))
        try:
            work(5)
        finally:
            sys.setprofile(None)
        return len(pickle.dumps((shard, worker))), len(calls)

    work(10)
    early = measure()
    work(30)
    assert measure() == pytest.approx(early, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "sac", "r2d2"])
@pytest.mark.parametrize("ratio", [0.25, 8, None])
def test_the_ratio_holds_with_a_batch_larger_than_the_warm_up(tmp_path, algo, ratio):
    settings = {"replay.warmup": 8, "learner.batch_size": 32, "replay.samples_per_insert": ratio}
    steps = 1200 if ratio == 0.25 else 200
    result = run(strict(algo, steps, length=1) | settings | {"learner.prefetch": 2}, tmp_path)
    assert (result.status, result.env_steps) == ("finished", steps)
    assert result.updates == ratio * (steps - 8) // 32 if ratio else result.updates > 0


@pytest.mark.parametrize("algo", ["dqn", "r2d2", "ppo"])
@pytest.mark.parametrize("workers", [1, 4])
def test_every_environment_has_its_own_seed_and_exploration_rate(tmp_path, monkeypatch, algo, workers):
    rates, collect = {}, Worker.collect

    def spy(worker, request, weights):
        if request.steps:
            rates[worker] = request.epsilons
        return collect(worker, request, weights)

    monkeypatch.setattr(Worker, "collect", spy)
    monkeypatch.setattr(Seeded, "seeds", [])
    settings = {"actors.count": workers, "actors.envs": 3, "eval.episodes": 0, "learner.batch_size": 64}
    run(tiny(algo, "Seeded", 600) | settings, tmp_path)
    seeds = [seed for seed in Seeded.seeds if seed]  # The check before the run uses zero.
    assert len(set(seeds)) == len(seeds) == 3 * workers
    expected = np.zeros(3 * workers) if algo == "ppo" else 0.4 ** np.linspace(8, 1, 3 * workers)
    assert np.sort(np.concatenate(list(rates.values()))) == pytest.approx(expected)


@pytest.mark.slow
def test_on_ray_an_environment_that_takes_a_second_a_step_is_waited_for_by_name(tmp_path):
    words = [
        "env.id=toys:Faulty",
        "env.kwargs.seconds=1",
        "algo.name=dqn",
        "actors.envs=1",
        "eval.episodes=0",
    ]
    status, errors = finished(
        [*words, "replay.warmup=4", "stop.env_steps=7", "learner.batch_size=16"], tmp_path
    )
    assert (status, summary(tmp_path / "run")["updates"]) == (0, 3), errors
    assert "bottleneck: waiting for" in errors


SMALL_STORE = """
import pathlib, apex
from apex.runtime.private_ray import private_ray
from toy_spaces import tiny

settings = tiny("dqn", "Pictures", None) | {"stop.seconds": 250, "eval.episodes": 0, "actors.envs": 8}
settings |= {"algo.encoder": "toy_spaces:Dawdling", "replay.capacity": 1000, "actors.count": 2}
with private_ray(3, pathlib.Path("ray.log"), object_store_memory=80 * 2**20):
    apex.train(None, settings | {"replay.samples_per_insert": None}, out="run")
"""


@pytest.mark.slow
def test_memory_levels_off_with_images_a_small_object_store_and_a_slow_learner(tmp_path):
    def held_at(steps):
        eventually(lambda: reports(tmp_path / "run")[-1]["env_steps"] >= steps)
        hosts = [child for child in family(process) if "ray::Hosted" in " ".join(child.cmdline())]
        return np.array([proc.memory_full_info().uss for proc in [psutil.Process(process.pid), *hosts]])

    with started([sys.executable, "-c", SMALL_STORE], tmp_path) as process:
        eventually(lambda: reports(tmp_path / "run")[-1]["updates"] > 2)
        first = reports(tmp_path / "run")[-1]["env_steps"]
        early, late = held_at(first + 5000), held_at(first + 30_000)  # 300 MB of pictures apart.
        assert len(late) == 5
        assert (late - early).max() < 100 * 2**20
        assert reports(tmp_path / "run")[-1]["replay_steps_stored"] == 1000
        process.terminate()
        process.wait(60)
