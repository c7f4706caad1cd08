"""Pauses, signals, and nodes that fall silent or end, on real Ray. A cluster has its own namespaces."""

import itertools
import re
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

import apex
from apex.checkpoint.folder import Saved
from building import TOYS, reports, summary
from processes import APEX, ENDLESS, eventually, family, finished, gone, hosts, signal_all, started
from two_nodes import ADDRESS, SECOND, NoNamespaces, paused, two_nodes

pytestmark = pytest.mark.slow

DEADLINE = 8
RUN = ["env.id=toys:Counting", "algo.hidden=[256,256]", "eval.episodes=0", "learner.compile=false", *ENDLESS]
RUN += ["actors.envs=4", "replay.warmup=200", "replay.capacity=20000", "replay.samples_per_insert=2"]
RUN += ["checkpoint.every_seconds=null", "metrics.every_seconds=0.25", f"faults.deadline_seconds={DEADLINE}"]
RUN += ["checkpoint.replay=true"]


def at_work(run):
    before = eventually(lambda: reports(run)[-1])
    eventually(lambda: reports(run)[-1]["updates"] > before["updates"] + 20)


def assert_saved_as_said(run, said):
    manifest, result = Saved(run / "checkpoints" / "latest").manifest, summary(run)
    assert "saved in" in said, said
    assert (manifest.env_steps, manifest.updates) == (result["env_steps"], result["updates"])
    saved = manifest.versions["default"]
    assert saved == result["updates"] or f"state of update {saved:,}\n" in said, said
    return manifest


def assert_saved_whole(run, said):
    manifest = assert_saved_as_said(run, said)
    assert "gave no answer" not in said and "a shard is missing" not in said, said
    assert "SIGTERM received" not in said  # Ray's handler of crashes, which cuts a longer save short.
    assert manifest.versions["default"] == summary(run)["updates"] > 0
    replay = manifest.training.replay
    assert {chunk.shard for chunk in replay.chunks} == set(range(replay.shards))
    assert reports(run)[-1]["restarts"] == 0


def test_pauses_replace_nothing_and_sigterm_to_every_process_saves_the_whole_state(tmp_path):
    run = tmp_path / "run"
    with started([APEX, "train", *RUN, "actors.count=1", "--out", run], tmp_path) as job:
        at_work(run)
        processes = family(job)
        for stopped in processes[:1], processes:
            with paused(stopped):
                time.sleep(DEADLINE + 2)
            at_work(run)
        assert reports(run)[-1]["restarts"] == 0

        signal_all(family(job), signal.SIGTERM)
        status = job.wait(100)
    said = (tmp_path / "apex.err").read_text()
    assert (status, gone(processes)) == (143, True), said
    assert_saved_whole(run, said)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGINT], ids=["SIGHUP", "SIGINT"])
def test_the_other_signals_to_every_process_do_so_too_and_environments_can_end_children(tmp_path, number):
    run = tmp_path / "run"
    words = [*RUN, "env.id=toy_children:Parent", "actors.count=1", "--out", run]
    with started([APEX, "train", *words], tmp_path) as job:
        at_work(run)
        [worker] = hosts(job, "worker")
        signal_all(processes := family(job), number)
        status = job.wait(100)
    said = (tmp_path / "apex.err").read_text()
    assert (status, gone(processes)) == (128 + number, True), said
    assert_saved_whole(run, said)
    assert (tmp_path / f"children-of-{worker.pid}").read_text() == "all ended"


def test_a_killed_driver_leaves_nothing_running(tmp_path):
    run = tmp_path / "run"
    with started([APEX, "train", *RUN, "actors.count=1", "--out", run], tmp_path) as job:
        at_work(run)
        signal_all((processes := family(job))[1:], signal.SIGTERM)
        at_work(run)
        assert reports(run)[-1]["restarts"] == 0
        job.kill()
        assert gone(processes)


def test_sigterm_to_every_process_of_a_sweep_saves_its_run_whole(tmp_path):
    words = [*RUN, "actors.count=2", "--over", "seed=[0]", "--out", "grid"]
    run = tmp_path / "grid" / "seed=0"
    with started([APEX, "sweep", *words], tmp_path) as job:
        at_work(run)
        [learner] = hosts(job, "learner")
        with paused([learner]):  # So the run is still saving when the sweep passes its own signal on.
            signal_all((processes := family(job))[1:], signal.SIGTERM)
            time.sleep(1.1)
            job.terminate()
            time.sleep(0.4)
        status = job.wait(100)
    assert (status, gone(processes)) == (143, True), (tmp_path / "apex.err").read_text()
    assert_saved_whole(run, (run / "run.log").read_text())


def test_sigterm_to_the_driver_while_the_learner_is_replaced_saves_the_newest_weights(tmp_path):
    run, errors = tmp_path / "run", tmp_path / "apex.err"
    with started([APEX, "train", *RUN, "actors.count=1", "--out", run], tmp_path) as job:
        at_work(run)
        earlier = reports(run)[-1]
        eventually(lambda: reports(run)[-1]["time"] > earlier["time"] + 1)
        [learner] = [p for p in family(job) if " ".join(p.cmdline()).startswith("ray::HostedLearner")]
        learner.kill()
        eventually(lambda: "the learner failed, and is being replaced" in errors.read_text())
        job.terminate()
        assert job.wait(100) == 143
    assert assert_saved_as_said(run, errors.read_text()).versions["default"] >= earlier["updates"] > 0


def test_a_lasting_segfault_names_the_log_that_holds_its_trace(tmp_path):
    crashing = ["env.id=toy_faults:Signalling", "env.kwargs.name=SIGSEGV", "env.kwargs.at=20"]
    status, said = finished([*RUN, *crashing, "actors.count=1", "faults.restarts=0"], tmp_path)
    cause = "worker 0 failed in toy_faults:Signalling: its process died; what it printed is in run/ray.log"
    assert (status, said.splitlines()[-1]) == (1, f"error: {cause}"), said
    assert "toy_faults.py" in (tmp_path / "run" / "ray.log").read_text()


@pytest.fixture
def cluster(tmp_path):
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs unshare, nsenter and ip")
    with ExitStack() as closing:

        def cluster(**second):
            try:
                return closing.enter_context(two_nodes(tmp_path, **second, PYTHONPATH=TOYS))
            except NoNamespaces as error:
                pytest.skip(str(error))

        yield cluster


def train(node, name, *words):
    with (node.folder / f"{name}.err").open("w") as errors:
        line = [APEX, "train", *RUN, *words, "--address", ADDRESS, "--out", name]
        return node.start(line, stdout=subprocess.DEVNULL, stderr=errors)


def test_a_silent_node_is_passed_over_and_the_heads_end_is_said_in_a_line(cluster, tmp_path):
    head, second = cluster()
    run = tmp_path / "my $(run)"
    job = train(head, run.name, "actors.count=2", "replay.shards=2")
    eventually(lambda: reports(run)[-1]["actors_alive"] == 2)
    at_work(run)
    assert len(second.processes("shard")) == 1
    hosted = 1 + len(second.processes("worker"))

    second.run("ip link set wire down")
    before = len(reports(run))
    eventually(lambda: len(head.processes("shard")) == len(head.processes("worker")) == 2)
    assert "dead" not in head.run("apex cluster status")  # So it was not Ray that gave the node up.
    eventually(lambda: (reports(run)[-1]["restarts"], reports(run)[-1]["actors_alive"]) == (hosted, 2))
    at_work(run)
    times = [report["time"] for report in reports(run)[before - 1 :]]
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < DEADLINE / 2

    # Ray ends a driver that is reading a snapshot as its store goes (docs/faults.md), so none may come.
    [learner] = head.processes("learner")
    learner.suspend()
    seen = len(reports(run))
    eventually(lambda: len(reports(run)) >= seen + 2)
    for process in head.processes():
        with suppress(psutil.NoSuchProcess):
            if process.name() in ("gcs_server", "raylet"):
                process.kill()
    learner.kill()
    status = job.wait(100)
    said = (tmp_path / f"{run.name}.err").read_text()
    assert status == 1, said
    assert re.search(rf"\nerror: the cluster's head at {ADDRESS} is gone; .*\n$", said), said
    assert "`apex resume 'my $(run)' --address" in said
    assert assert_saved_as_said(run, said).versions["default"] > 0


def test_nodes_that_get_sigterm_with_all_their_processes_wait_for_a_detached_runs_save(cluster, tmp_path):
    head, second = cluster()
    run = tmp_path / "run"
    second.run("apex cluster down")
    assert re.search(rf"{SECOND} +worker +dead", head.run("apex cluster status"))
    blocking = second.start([APEX, "cluster", "up", "--block", "--join", ADDRESS], stdout=subprocess.PIPE)
    assert b"joined" in blocking.stdout.readline()
    words = [*RUN, "actors.count=1", "replay.shards=2", "--address", ADDRESS, "--out", "run", "--detach"]
    head.run(shlex.join([APEX, "train", *words]))
    at_work(run)
    assert len(second.processes("shard")) == 1
    [driver] = [p for p in head.processes() if p.cmdline()[1:4] == ["-m", "apex", "train"]]
    blocked = re.search(r"SigBlk:\s+(\w+)", Path(f"/proc/{driver.pid}/status").read_text())[1]
    assert not int(blocked, 16) & (1 << (signal.SIGTERM - 1))  # Or `ray job stop` could not reach it.
    [log] = [file.path for file in driver.open_files() if file.fd == 1]

    with open(log) as output:
        signal_all(processes := head.processes() + second.processes(), signal.SIGTERM)
        assert (blocking.wait(100), gone(processes)) == (143, True)
        assert_saved_whole(run, output.read())
    blocking.stdout.close()


def test_a_run_goes_on_without_a_node_that_leaves_and_saves_before_its_head_does(cluster, tmp_path):
    head, second = cluster()
    job = train(head, "first", "actors.count=2", "replay.shards=2")
    at_work(tmp_path / "first")
    second.run("apex cluster down")  # Its own deadline is far shorter than a node's wait for a save.
    eventually(lambda: len(head.processes("shard")) == 2)
    at_work(tmp_path / "first")
    job.kill()  # The head must not wait for a driver that is no more.
    job.wait(10)

    second.run(f"apex cluster up --join {ADDRESS} --cpus 2")
    job = train(second, "second", "actors.count=1", "replay.shards=2")
    at_work(tmp_path / "second")
    assert "waiting for the cluster's runs" in head.run("apex cluster down")
    said = (tmp_path / "second.err").read_text()
    assert job.wait(100) == 143, said
    assert_saved_whole(tmp_path / "second", said)


def test_two_learners_on_two_nodes_outlive_the_loss_of_either_and_resume_as_one(cluster, tmp_path):
    head, second = cluster()
    run = tmp_path / "run"
    (tmp_path / "stopping.py").write_text(
        "import os\ndef when_told(run):\n    if os.path.exists('enough'): run.stop('told to')"
    )
    job = train(head, "run", "learner.count=2", "actors.count=1", "callbacks=[stopping:when_told]")
    at_work(run)
    for losses, (node, end) in enumerate([(second, "kill"), (head, "kill"), (second, "suspend")], 1):
        assert reports(run)[-1]["learners_alive"] == 2
        group = head.processes("learner") + second.processes("learner")
        [victim] = node.processes("learner")
        getattr(victim, end)()
        eventually(lambda losses=losses: reports(run)[-1]["restarts"] == losses)
        at_work(run)
        if end == "suspend":
            with suppress(psutil.NoSuchProcess):
                victim.resume()
        gone(group)
    (tmp_path / "enough").touch()
    assert (job.wait(100), summary(run)["status"]) == (0, "finished"), (tmp_path / "run.err").read_text()
    assert {report["learners_alive"] for report in reports(run)} == {0, 2}
    assert reports(run)[-1]["restarts"] == 3

    before = reports(run)[-1]
    later = {"learner.count": 1, "callbacks": [], "stop.env_steps": before["env_steps"] + 1000}
    assert apex.resume(run, later, local=True, quiet=True).updates > before["updates"]
    for node in head, second:  # With no route out, the kernel counts each attempt to find one.
        names, counts = Path(f"/proc/{node.pid}/net/snmp").read_text().splitlines()[:2]
        assert counts.split()[names.split().index("OutNoRoutes")] == "0"


def test_a_node_with_a_gpu_and_no_cpu_takes_the_learner_and_a_second_run_names_the_gpu(cluster, tmp_path):
    head, second = cluster(cpus=0, has_gpu=True)
    first = train(head, "first", "actors.count=1")
    at_work(tmp_path / "first")
    assert (len(second.processes("learner")), head.processes("learner")) == (1, [])

    with paused([psutil.Process(first.pid)]):  # It keeps the GPU, and leaves the cores to the other.
        assert train(head, "second", "actors.count=1", "faults.deadline_seconds=4").wait(150) == 1
    said = (tmp_path / "second.err").read_text()
    assert "waiting for a node with room for 1 learner with a GPU" in said
    assert re.search(r"error: Ray found no room for a learner with a GPU .*learner.device=cpu", said)
    first.terminate()
    assert first.wait(100) == 143
