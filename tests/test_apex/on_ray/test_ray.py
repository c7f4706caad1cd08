"""The command on real Ray, watched from outside."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import apex
from building import reports, scrape, summary
from processes import (
    APEX,
    ENDLESS,
    eventually,
    family,
    finished,
    free_port,
    get,
    gone,
    hosts,
    is_loopback,
    needs,
    started,
)


@pytest.mark.slow
def test_cartpole_is_solved_with_two_shards_from_a_folder_that_shadows_our_packages(tmp_path):
    for name in ("learner", "actors", "replay_service"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    status, errors = finished(["cartpole", "replay.shards=2"], tmp_path)
    assert status == 0, errors
    start = r"dqn on .*\nworkers: .*\n(starting: \d of \d workers are up\n)*"
    assert re.fullmatch(start + r"(return .*\n|learner: .*\n)+finished .*\nsaved in run\n", errors)
    assert summary(tmp_path / "run")["eval_return"] >= 475
    series = scrape(tmp_path / "run")
    assert min(series["apex_replay_priority_updates_total", "default", shard] for shard in "01") > 0
    assert reports(tmp_path / "run")[-1]["learner_samples_per_insert"] == pytest.approx(24, rel=0.05)
    assert not (tmp_path / ".ray").exists()


@needs("prometheus", "promtool")
def test_prometheus_scrapes_a_run_on_loopback_and_ctrl_c_saves_and_leaves_no_process(tmp_path):
    ours, theirs = free_port(), free_port()
    job = {
        "job_name": "apex",
        "scrape_interval": "1s",
        "static_configs": [{"targets": [f"127.0.0.1:{ours}"]}],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    prometheus = [
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{theirs}",
    ]
    words = ["cartpole", *ENDLESS, "actors.count=2", "replay.shards=2", f"metrics.port={ours}"]
    command = [APEX, "train", *words, "--out", "run"]

    def query(expression):
        return [
            float(series["value"][1])
            for series in json.loads(get(theirs, f"/api/v1/query?query={expression}"))["data"]["result"]
        ]

    with started(prometheus, tmp_path), started(command, tmp_path) as run:
        eventually(lambda: query("apex_eval_return") and query("apex_actors_alive") == [2])
        for name in ("env_steps", "learner_updates", "replay_steps_sampled", "replay_priority_updates"):
            rising, count = f"rate(apex_{name}_total[1m])%3E0", 2 if "replay" in name else 1
            eventually(lambda rising=rising, count=count: len(query(rising)) == count)
        lint = subprocess.run(
            ["promtool", "check", "metrics"], input=get(ours, "/metrics"), capture_output=True, timeout=30
        )
        assert (lint.returncode, lint.stdout + lint.stderr) == (0, b"")

        processes = family(run)
        listening, with_torch = [], []
        for process in processes:
            with suppress(psutil.NoSuchProcess):  # Ray ends spare processes as it likes.
                listening += [conn.laddr.ip for conn in process.net_connections() if conn.status == "LISTEN"]
                if "ray::Host" in " ".join(process.cmdline()):
                    with_torch.append(any("libtorch" in part.path for part in process.memory_maps()))
        assert len(listening) > 5
        assert all(map(is_loopback, listening))
        assert sorted(with_torch) == [False] * 2 + [True] * 4  # The shards are the two without.

        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(60) == 130
    assert gone(processes)
    assert summary(tmp_path / "run")["status"] == "interrupted"
    assert apex.load_agent(tmp_path / "run", "latest").act([0, 0, 0, 0]) in (0, 1)


PLACEMENT = """
import pathlib, gymnasium, ray, apex
from apex.runtime.private_ray import private_ray
from toys import Bit

class Own(Bit):
    pass

gymnasium.register("OnlyInTheDriver-v0", Own)
with private_ray(3, pathlib.Path("ray.log"), num_gpus=1):
    for device in ("auto", "cpu"):
        settings = {"env.id": "OnlyInTheDriver-v0", "algo.name": "reserved:Counted", "learner.device": device}
        apex.train(None, settings | {"stop.env_steps": 1200, "eval.episodes": 0}, out=device)
"""
RESERVED = """
import torch
from learner.algorithms.dqn import DQN

class Counted(DQN):
    def update(self, batch):
        import ray
        priorities, metrics = super().update(batch)
        return priorities, metrics | {"gpus": torch.tensor(len(ray.get_gpu_ids()))}
"""


@pytest.mark.slow
def test_the_learner_reserves_a_gpu_through_ray_unless_told_to_use_the_cpu(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")  # Ray offers no GPU that this hides.
    (tmp_path / "reserved.py").write_text(RESERVED)
    (tmp_path / "script.py").write_text(PLACEMENT)
    with started([sys.executable, "script.py"], tmp_path) as script:
        assert script.wait(280) == 0, next(tmp_path.glob("*.err")).read_text()
    assert [reports(tmp_path / device)[-1]["learner_gpus"] for device in ("auto", "cpu")] == [1, 0]


@pytest.mark.slow
@needs("strace", "unshare", "ip")
def test_a_private_ray_tries_no_address_beyond_loopback(tmp_path):
    """In a network namespace that has nothing else, so that an attempt would go nowhere."""
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*isolated, "true"], timeout=30).returncode:
        pytest.skip("network namespaces are not allowed here")
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-e",
        "trace=connect,bind,sendto,sendmsg,sendmmsg",
        "-o",
        "calls",
    ]
    status, errors = finished(["cartpole", "stop.env_steps=2000"], tmp_path, [*isolated, *trace])
    assert status == 0, errors
    hosts = set(
        re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', (tmp_path / "calls").read_text())
    )
    assert hosts
    assert [host for host in hosts if not is_loopback(host)] == []


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "restarts", "cause"), [
    ("raise", 1, r"worker 0 failed 2 times in a row(?s:.*)toys.py.*\n.*\n(.*\n)?RuntimeError: the simulator"),
    ("exit", 1, r"worker 0 failed 2 times in a row.*: its process died"),
    ("hang", 0, r"worker 0 failed in toys:Faulty: it gave no answer in 20 s"),
], ids=["raise", "exit", "hang"])  # fmt: skip
def test_a_lasting_fault_exits_1_with_its_cause_after_a_checkpoint(tmp_path, fault, restarts, cause):
    words = ["env.id=toys:Faulty", f"env.kwargs.fault={fault}", "actors.count=1", "eval.episodes=0"]
    words += ["replay.warmup=100", "faults.deadline_seconds=20", f"faults.restarts={restarts}"]
    status, errors = finished(words, tmp_path)
    result = summary(tmp_path / "run")
    assert (status, result["status"]) == (1, "failed")
    assert re.search(cause, errors), errors
    assert scrape(tmp_path / "run")["apex_restarts_total", "worker"] == restarts
    latest = json.loads((tmp_path / "run/checkpoints/latest/manifest.json").read_text())
    assert latest["updates"] == result["updates"] > 0
    assert apex.load_agent(tmp_path / "run").act([0, 0, 0]) in (0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--local"]], ids=["ray", "local"])
def test_sigterm_to_the_whole_group_saves_and_exits_143(tmp_path, flags):
    flags = ["algo.hidden=[256,256]", *flags]  # Weights large enough to live in the object store.
    with started([APEX, "train", "cartpole", *ENDLESS, *flags, "--out", "run"], tmp_path) as run:
        eventually(lambda: reports(tmp_path / "run")[-1]["updates"])
        processes = family(run)
        os.killpg(run.pid, signal.SIGTERM)
        assert run.wait(60) == 143
    assert gone(processes)
    latest = json.loads((tmp_path / "run/checkpoints/latest/manifest.json").read_text())
    assert latest["updates"] == summary(tmp_path / "run")["updates"] > 0


@pytest.mark.slow
def test_the_ratio_holds_with_more_slow_workers_than_cores_and_uniform_replay(tmp_path):
    words = [
        "env.id=toys:Faulty",
        "env.kwargs.seconds=0.01",
        "actors.count=5",
        "actors.envs=2",
        "replay.shards=3",
        "replay.prioritized=false",
    ]
    status, errors = finished(
        [*words, "replay.warmup=100", "replay.samples_per_insert=8", "stop.seconds=20"], tmp_path
    )
    assert status == 0, errors
    last = reports(tmp_path / "run")[-1]
    assert (last["actors_alive"], last["replay_steps_added"]) == (5, last["env_steps"])
    assert last["learner_samples_per_insert"] == pytest.approx(8, rel=0.05)
    assert "priorit" not in (tmp_path / "run/metrics.prom").read_text()


@pytest.mark.slow
def test_pendulum_is_solved(tmp_path):
    status, errors = finished(["pendulum"], tmp_path)
    assert (status, summary(tmp_path / "run")["reason"]) == (0, "stop.eval_return"), errors


@pytest.mark.slow
def test_state_and_views_travel_through_ray_and_environments_are_closed(tmp_path):
    words = ["env.id=toys:Closing", "algo.name=r2d2", "views.own=toys:recent_sums", "replay.shards=2"]
    words += ["eval.episodes=32", "eval.every_steps=1000", "stop.eval_return=1", "stop.env_steps=50000"]
    status, errors = finished(words, tmp_path)
    assert (status, summary(tmp_path / "run")["reason"]) == (0, "stop.eval_return"), errors
    assert len(list(tmp_path.glob("closed-*"))) >= 3  # The driver's check, a worker and the evaluator.


@pytest.mark.slow
def test_a_local_run_resumes_into_two_learners_which_stay_on_loopback_and_solve_cartpole(tmp_path):
    run = tmp_path / "run"
    apex.train("cartpole", {"stop.env_steps": 2000}, out=run, local=True, quiet=True)
    with started([APEX, "resume", run, "learner.count=2", "stop.env_steps=200000"], tmp_path) as job:
        eventually(lambda: reports(run)[-1]["learners_alive"] == 2)
        sockets = [socket for learner in hosts(job, "learner") for socket in learner.net_connections()]
        assert job.wait(280) == 0, (tmp_path / "apex.err").read_text()
    assert sockets and all(is_loopback(socket.laddr.ip) for socket in sockets)
    assert summary(run)["eval_return"] >= 475
