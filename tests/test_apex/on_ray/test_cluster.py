"""`apex cluster`, and runs on what it starts. Each Ray here is in a network namespace with no way out."""

import importlib
import io
import json
import os
import re
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path

import gymnasium
import psutil
import pytest
from typer.testing import CliRunner

from apex.cli.main import app
from apex.cluster import kept_code, launcher, record, shipping, tokens
from apex.plan import machine
from apex_plumbing.sections import ConfigError
from building import reports, scrape, summary
from processes import eventually, gone

BIN = Path(sys.executable).parent
HEAD, SECOND, ADDRESS = "10.77.0.1", "10.77.0.2", "10.77.0.1:6400"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("RAY_AUTH", "RAY_ADDRESS"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def silent():
    """The port of a server that never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]


def command(line):
    result = CliRunner().invoke(app, shlex.split(line))
    return result.exit_code, result.output


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("cluster up --host 127.0.0.1 --port {silent}", "cannot listen on port {silent}"),
        ("cluster up --host 192.0.2.1", "not an address of this machine"),
        ("cluster up --join 127.0.0.1:{closed}", "no Ray head answers at 127.0.0.1:{closed}"),
        ("cluster up --join 127.0.0.1:{silent}", "silent for 5 s"),
        ("cluster up --join 127.0.0.1:http", "should be the head's HOST:PORT"),
        ("cluster up --join 127.0.0.1:{closed} --port 7000", "--port has no effect with --join"),
        ("cluster up absent.yaml --cpus 0", "--cpus has no effect with a cluster file"),
        ("cluster up absent.yaml", "absent.yaml is no cluster file"),
        ("cluster down --yes", "--yes has no effect without a cluster file"),
        ("cluster up --host 127.0.0.1 --cpus 1000000000", "4096"),
        ("cluster status", "no node is up"),
        ("train cartpole --address 127.0.0.1:{closed}", "no Ray head answers"),
        ("train cartpole --address ray://127.0.0.1:{closed}", "should be the head's HOST:PORT"),
        ("train cartpole --detach --address http://127.0.0.1:{closed}", "no Ray job server answers"),
        ("train cartpole --detach", "--address"),
    ],
)
@pytest.mark.slow
def test_what_cannot_work_exits_2_within_seconds_and_leaves_nothing(home, silent, line, said):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports, began = {"silent": silent, "closed": closed.getsockname()[1]}, time.monotonic()
        status, output = command(line.format(**ports))
    assert (status, said.format(**ports) in output) == (2, True), output
    assert time.monotonic() - began < 20
    assert list(home.iterdir()) == []


def test_up_does_not_start_an_open_cluster(home, silent, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    status, output = command(f"cluster up --host 127.0.0.1 --port {silent}")
    assert (status, "always asks for a token" in output) == (2, True)


def test_a_made_token_is_private_and_one_from_the_environment_comes_first(home, monkeypatch):
    assert tokens.find() is None
    made = tokens.make()
    assert stat.S_IMODE(os.stat(made.source).st_mode) == 0o600
    assert tokens.find() == made
    assert made.secret not in repr(made)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "given")
    assert tokens.find().secret == "given"


def test_down_ends_the_recorded_process_and_spares_one_that_has_taken_a_recorded_pid(home):
    with ExitStack() as closing:
        ours, other = (closing.enter_context(subprocess.Popen(["sleep", "100"])) for _ in range(2))
        closing.callback(other.kill)
        closing.callback(ours.kill)
        processes = [(ours.pid, record.birth(psutil.Process(ours.pid))), (other.pid, "long ago")]
        record.folder().mkdir(parents=True)
        record.Record("127.0.0.1", "127.0.0.1:6379", str(home / "temp"), processes).save()
        assert command("cluster down") == (0, "the node at 127.0.0.1 is down\n")
        assert not psutil.pid_exists(ours.pid) or ours.poll() is not None
        assert other.poll() is None
    assert command("cluster down") == (0, "no node is up on this machine\n")


def test_down_removes_what_the_node_wrote_and_no_other_file(home):
    temp, session = home / "temp", "session_2026-01-01_00-00-00_1_1"
    write(temp, {f"{session}/logs/raylet.out": "", record.READY: "", "video.mp4": "", "session_notes/a": ""})
    write(record.folder(), {"node.log": "", "token": "", "notes.txt": ""})
    record.Record("127.0.0.1", "127.0.0.1:6379", str(temp), [(os.getpid(), "long ago")]).save()
    assert command("cluster down")[0] == 0
    assert {path.name for path in temp.iterdir()} == {"video.mp4", "session_notes"}
    assert [path.name for path in record.folder().iterdir()] == ["notes.txt"]


@pytest.mark.slow
def test_a_node_has_the_cores_and_the_memory_that_its_command_may_use(tmp_path):
    limited = "from apex.plan import machine; machine.memory = lambda: 5 * 2**30; import apex.__main__"
    up = ["taskset", "-c", str(min(os.sched_getaffinity(0))), sys.executable, "-c", limited, "cluster", "up"]
    with ExitStack() as closing:
        host = Machine(closing, tmp_path, tmp_path, ["unshare", "--map-root-user"])
        closing.callback(host.run, "apex cluster down")
        host.run(shlex.join(up))
        said = host.run("apex cluster status")
    cpus, memory = re.search(r"alive +(\d+) +0 +([\d.]+) GiB", said).groups()
    assert cpus == "1" and 3.5 <= float(memory) < 5  # The rest is the object store's.
    assert not Path(re.search(r"this node: (.*)/session_latest", said)[1]).exists()


def test_up_refuses_more_cpus_than_there_is_memory_for_their_processes(home, silent, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 2**30)
    monkeypatch.setattr(machine, "cores", lambda: 2)
    status, output = command(f"cluster up --host 127.0.0.1 --port {silent} --cpus 11")
    assert (status, "--cpus 11 is above 10" in output) == (2, True), output


def test_up_on_a_node_whose_head_is_gone_says_so_and_spares_the_node(home):
    with socket.socket() as closed, subprocess.Popen(["sleep", "100"]) as daemon:
        try:
            closed.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{closed.getsockname()[1]}"
            record.folder().mkdir(parents=True)
            tokens.store(tokens.Token("secret", "a test"), tokens.node_file())
            processes = [(daemon.pid, record.birth(psutil.Process(daemon.pid)))]
            record.Record("127.0.0.1", address, str(home / "temp"), processes).save()
            status, output = command(f"cluster up --join {address}")
            assert (status, output.count("\n"), daemon.poll()) == (2, 1, None)
            assert re.search(f"lost its head: no Ray head answers at {address}.*`apex cluster down`", output)
        finally:
            daemon.kill()


def test_a_cluster_file_goes_to_rays_launcher(tmp_path):
    (file := tmp_path / "hosts.yaml").touch()
    assert launcher.command("up", file, yes=True)[-3:] == ["up", str(file), "--yes"]
    assert launcher.command("down", file)[-2:] == ["down", str(file)]
    assert launcher.command("status", file)[-3:] == ["exec", str(file), "ray status"]


@pytest.fixture
def project(home, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(home)])
    return home


def test_what_the_config_names_is_shipped_with_all_that_it_needs_and_no_more(project):
    needed = {
        "maze.py": "import numpy, json, learner, walls\nfrom parts import doors\nMAP = 'maps/a.txt'",
        "walls.py": "def late():\n    import bricks\n    register(entry_point='mortar:Env')",
        "bricks.py": "import importlib, maze\nimportlib.import_module('clay')",
        "clay.py": "",
        "mortar.py": "",
        "maps/a.txt": "",
        "maps/b.txt": "",
        "parts/doors.py": "from .hinges import pin",
        "parts/hinges.py": "",
        "wrapping/__init__.py": "",
        "wrapping/deep/table.csv": "",
        "own_view.py": "",
        "own_connector.py": "",
    }
    others = ["learner.py", "numpy.py", "dqn.py", "maps/c.txt", "parts/unused.py", "wrapping/.env"]
    write(project, needed | dict.fromkeys(others, "") | {".gitignore": "*"})
    settings = {
        "env": {"id": "maze:Maze-v0", "kwargs": {"map": "maps/b.txt"}, "wrappers": [{"wrapping:Wrap": {}}]},
        "algo": {"name": "dqn", "encoder": "torch.nn:Flatten"},
        "views": {"own": "own_view:sums"},
        "connectors": ("own_connector.clip",),
    }
    assert set(zipfile.ZipFile(io.BytesIO(shipping.pack(settings))).namelist()) == set(needed)


def test_an_environment_that_a_script_registered_is_shipped(project, monkeypatch):
    write(project, {"registered.py": ""})
    spec = gymnasium.envs.registration.EnvSpec("Registered-v0", "registered:Env")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert set(shipping.needed_files({"id": spec.id})) == {"registered.py"}
    assert shipping.needed_files({"id": "CartPole-v1"}) == {}


def test_modules_over_the_limit_are_refused_with_the_largest_file(project):
    write(project, {"heavy/__init__.py": "", "heavy/scans.bin": ""})
    os.truncate(project / "heavy/scans.bin", shipping.MAX_BYTES + 1)
    with pytest.raises(ConfigError, match=r"limit of 64; the largest files are heavy/scans.bin"):
        shipping.pack({"id": "heavy:Env"})


def test_a_run_with_kept_code_resumes_and_plays_elsewhere_and_the_users_own_copy_wins(project, monkeypatch):
    source = "import gymnasium\ndef make():\n    return gymnasium.make('CartPole-v1', max_episode_steps={})"
    write(project, {"kept_maze.py": source.format(3)})
    settings = "algo.name=dqn algo.hidden=[8] replay.warmup=32 stop.env_steps=48 eval.episodes=1"
    assert command(f"train env.id=kept_maze:make {settings} --local --out run")[0] == 0
    assert not (project / "run" / kept_code.FOLDER).exists()  # Nothing was shipped.
    kept_code.keep(project / "run", {"id": "kept_maze:make"})

    def afresh(line):
        del sys.modules["kept_maze"]
        importlib.invalidate_caches()
        status, output = command(line)
        assert status == 0, output
        return output

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (project / "kept_maze.py").unlink()
    assert "over 1 episodes of 3 steps" in afresh("eval run")
    assert "resumed at 48 steps" in afresh("resume run --local")
    write(project, {"kept_maze.py": source.format("2 + 2")})
    afresh("resume run --local")
    (project / "kept_maze.py").unlink()
    assert "over 1 episodes of 4 steps" in afresh("eval run")
    del sys.modules["kept_maze"]


USERS_FILES = {
    "own.py": """
import gymnasium
gymnasium.register("Inner-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=50)
gymnasium.register("Outer-v0", "ignored:make")
""",
    "ignored.py": """
import os, pathlib, gymnasium

def make(seen):
    assert pathlib.Path(__file__).with_name("level.txt").read_text() == "flat"
    assert open("maps/first.txt").read() == "empty"
    pathlib.Path(seen, f"{os.stat('/proc/self/ns/net').st_ino}-{os.getpid()}").touch()
    return gymnasium.make("Inner-v0")
""",
    "stopping.py": """
import os

def when_told(run):
    if os.path.exists("enough") and not run.stop_reason:
        run.stop("told to")
""",
    "level.txt": "flat",
    "maps/first.txt": "empty",
    ".gitignore": "ignored.py",
    "learner.py": "raise SystemExit('the wrong module')",
    "actors.py": "raise SystemExit('the wrong module')",
}


class Machine:
    """Network and mount namespaces, which a sleeping process holds open."""

    def __init__(self, closing, folder, home, unshare):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.environment |= {"HOME": str(home), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        self.environment["CUDA_VISIBLE_DEVICES"] = ""
        script = "ip link set lo up && echo ready && exec sleep 1000"
        holder = subprocess.Popen([*unshare, "--net", "--mount", "sh", "-c", script], stdout=subprocess.PIPE)
        closing.enter_context(holder)
        closing.callback(holder.kill)
        if not holder.stdout.readline():
            pytest.skip("network namespaces are not allowed here")
        self.pid, self.network = holder.pid, os.stat(f"/proc/{holder.pid}/ns/net").st_ino
        self.enter = ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials"]
        self._closing = closing

    def start(self, line, **variables):
        process = subprocess.Popen(
            [*self.enter, "--net", "--mount", "env", "-C", self.folder, *shlex.split(line)],
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._closing.enter_context(process)
        self._closing.callback(process.kill)
        return process

    def run(self, line, status=0, **variables):
        process = self.start(line, **variables)
        output = process.communicate(timeout=200)[0]
        assert process.returncode == status, output
        return output

    def node(self):
        """The processes that `up` started here, and theirs."""
        [path] = Path(self.environment["HOME"]).glob(f".apex/nodes/*-{self.network}/node.json")
        daemon = psutil.Process(json.loads(path.read_text())["processes"][0][0])
        return [daemon, *daemon.children(recursive=True)]

    def processes_in(self, seen):
        return len(list(seen.glob(f"{self.network}-*")))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Two machines that share a home. Only the head has the user's folder on its disk."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))):
        pytest.skip("needs unshare, nsenter and ip")
    work, home = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("home")
    write(work, USERS_FILES)
    with ExitStack() as closing:
        head = Machine(closing, work, home, ["unshare", "--map-root-user"])
        second = Machine(closing, work, home, [*head.enter, "unshare"])
        second.run(f"mount -t tmpfs empty {work}")
        head.run(f"ip link add wire type veth peer name wire netns {second.pid}")
        for host, ip in ((head, HEAD), (second, SECOND)):
            host.run(f"ip address add {ip}/24 dev wire")
            host.run("ip link set wire up")
            closing.callback(host.run, "apex cluster down")
        said = head.run("apex cluster up --port 6400 --cpus 4")
        token = Path(re.search(r"token is in (.*)", said)[1])
        assert stat.S_IMODE(token.stat().st_mode) == 0o600
        assert token.read_text() not in said
        second.run(re.search(r"apex cluster up .*", said)[0] + " --cpus 4", RAY_AUTH_TOKEN=token.read_text())
        yield head, second
        processes = head.node()
    assert [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []
    assert [str(path.relative_to(home)) for path in home.glob("**/*ray*/*")] == [".ray/auth_token"]
    assert not (home / "ray_bootstrap_config.yaml").exists()
    assert list(home.glob(".apex/nodes/*")) == []


def own_run(seen):
    settings = "algo.hidden=[32] actors.envs=2 replay.warmup=200 eval.episodes=0 checkpoint.every_seconds=2"
    return f"apex train env.id=own:Outer-v0 env.kwargs.seen={seen} {settings} --address {ADDRESS}"


SURVEY = """
import apex
from apex.cluster.capacity import read_capacity
from apex.cluster.connection import connected

with connected("auto", apex.load_config("cartpole")):
    capacity = read_capacity()
print(capacity.cpus, capacity.gpus, min(capacity.memory) > 2**20, capacity.autoscaled)
"""


@pytest.mark.slow
class TestTwoMachines:
    """They share one cluster, and the last two take its nodes away."""

    def test_each_node_sees_both_and_no_autoscaler(self, cluster):
        head, second = cluster
        assert re.search(rf"{HEAD} +head +alive.*\n{SECOND} +worker +alive", head.run("apex cluster status"))
        assert second.run(shlex.join([sys.executable, "-c", SURVEY])) == "(4.0, 4.0) (0.0, 0.0) True False\n"
        assert "already a node" in second.run(f"apex cluster up --join {ADDRESS}", 2)

    def test_a_client_without_the_token_is_refused(self, cluster, tmp_path):
        _, second = cluster
        stranger = {"HOME": str(tmp_path)}
        assert "needs a token" in second.run(f"apex cluster up --join {ADDRESS}", 2, **stranger)
        train = f"apex train cartpole --out {tmp_path}/run --address"
        assert "refused the token" in second.run(f"{train} {ADDRESS}", 2, RAY_AUTH_TOKEN="wrong")
        assert "needs a token" in second.run(f"{train} http://{HEAD}:8265 --detach", 2, **stranger)
        assert list(tmp_path.iterdir()) == []

    def test_a_plan_that_cannot_be_placed_says_what_is_missing(self, cluster, tmp_path):
        head, _ = cluster
        train = f"apex train cartpole --out {tmp_path}/run --address {ADDRESS}"
        assert "has 8 CPUs: add nodes with 3 more" in head.run(f"{train} actors.count=11", 2)
        assert "no node of the cluster has a GPU" in head.run(f"{train} learner.device=cuda", 2)
        assert list(tmp_path.iterdir()) == []

    def test_a_detached_run_of_code_that_only_the_head_has_resumes_from_another_node(self, cluster, tmp_path):
        head, second = cluster
        said = head.run(f"{own_run(tmp_path)} actors.count=2 stop.env_steps=1000 --out job --detach")
        assert f"on the head: {head.folder / 'job'}\n" in said
        log = head.run("env " + re.search(r"follow it: +(.*)", said)[1])
        assert "finished (stop.env_steps)" in log
        assert summary(head.folder / "job")["status"] == "finished"
        assert second.run("ls -A") == ""
        assert second.processes_in(tmp_path) > 0

        # The second machine has neither the run nor its code.
        said = second.run(f"apex resume {head.folder}/job stop.env_steps=1500 --address {ADDRESS} --detach")
        log = head.run("env " + re.search(r"follow it: +(.*)", said)[1])
        assert re.search(r"resumed at 1,00\d steps(?s:.*)finished \(stop.env_steps\): 1,50\d steps", log), log

        said = head.run(f"{own_run(tmp_path)} init.run=job stop.env_steps=100 --out warm --detach")
        log = head.run("env " + re.search(r"follow it: +(.*)", said)[1])
        assert f"warm start: weights and normalisers from {head.folder}/job/checkpoints/" in log

    def test_a_sweep_uses_both_nodes_and_its_runs_land_where_it_was_started(self, cluster, tmp_path):
        head, second = cluster
        sweep = own_run(tmp_path).replace("apex train", "apex sweep")
        said = head.run(f"{sweep} stop.env_steps=1000 --over seed=[0,1] --out grid")
        assert "its folder comes here when it ends" in said
        assert (second.processes_in(tmp_path) > 0, second.run("ls -A")) == (True, "")
        for run in head.folder / "grid/seed=0", head.folder / "grid/seed=1":
            assert (summary(run)["status"], any(run.glob("modules/own*"))) == ("finished", True)

    def test_no_node_tried_an_address_outside(self, cluster):
        """There is no route out, and the kernel counts each time that a program asks for one.

        Left to itself, Ray asks for routes to 8.8.8.8, the clouds' metadata addresses and its usage server.
        """
        for host in cluster:
            names, counts = Path(f"/proc/{host.pid}/net/snmp").read_text().splitlines()[:2]
            assert int(counts.split()[names.split().index("OutNoRoutes")]) == 0

    def test_a_run_finishes_after_losing_the_second_node(self, cluster, tmp_path):
        head, second = cluster
        out = head.folder / "run"
        settings = "actors.count=3 replay.shards=2 stop.seconds=250 callbacks=[stopping:when_told]"
        run = head.start(f"{own_run(tmp_path)} {settings} --out run")
        eventually(lambda: run.poll() is not None or reports(out)[-1]["updates"])
        assert run.poll() is None, run.communicate()[0]
        eventually(lambda: reports(out)[-1]["actors_alive"] == 3 and any(out.glob("checkpoints/*")))
        assert second.processes_in(tmp_path) > 0

        for process in second.node():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        eventually(
            lambda: scrape(out)["apex_restarts_total", "worker"] and reports(out)[-1]["actors_alive"] == 3
        )
        before = reports(out)[-1]
        eventually(lambda: reports(out)[-1]["updates"] > before["updates"] + 500)
        (head.folder / "enough").touch()
        output = run.communicate(timeout=200)[0]
        eventually(lambda: re.search(rf"{SECOND} +worker +dead", head.run("apex cluster status")), 60)
        assert "has ended" in second.run("apex cluster status", 2)
        assert "raylet" not in output
        assert (run.returncode, summary(out)["status"]) == (0, "finished"), output
        assert scrape(out)["apex_restarts_total", "worker"] > 0
        assert scrape(out)["apex_restarts_total", "shard"] == 1  # Each node had one.
        assert reports(out)[-1]["actors_alive"] == 3
        assert reports(out)[-1]["updates"] > before["updates"]

    def test_a_node_with_only_a_gpu_counts_and_joins_a_new_head_in_place_of_its_old_one(self, cluster):
        head, second = cluster
        join = f"apex cluster up --join {ADDRESS} --cpus 0"
        gpu = {"RAY_OVERRIDE_RESOURCES": '{"GPU": 1}', "CUDA_VISIBLE_DEVICES": "0"}
        second.run("apex cluster down")
        second.run(join, **gpu)
        assert second.run(shlex.join([sys.executable, "-c", SURVEY])) == "(0.0, 4.0) (1.0, 0.0) True False\n"

        old = second.node()
        for process in old:  # Held still, it cannot notice its loss and end by itself.
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        head.run("apex cluster down")
        head.run("apex cluster up --port 6400 --cpus 1")
        assert "does not know this machine's old node" in second.run(join, **gpu)
        assert re.search(rf"{SECOND} +worker +alive +0 +1", head.run("apex cluster status"))
        gone(old)
