"""The files of deploy/, each against its own tool or schema, and their commands against ours."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import typer.main
from ruamel.yaml import YAML

import apex
from apex.cli.main import app
from apex.cluster.capacity import file_allows_growth
from apex.config.descriptions import all_settings
from apex.config.layers import parse_assignments
from apex.runtime.ray_host import HOSTS
from apex.runtime.ray_leaving import SAVING_SECONDS
from building import ROOT

DEPLOY = ROOT / "deploy"
CHECK = [sys.executable, DEPLOY / "kuberay/check.py"]


def read(name):
    return YAML(typ="safe").load(DEPLOY / name)


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=200, **options)


def parsed(words):
    """The arguments that the command line makes of `apex ...`. An unknown flag raises."""
    command, words = typer.main.get_command(app), list(words[1:])
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    return command.make_context("apex", words).params


def test_every_command_in_the_manual_has_flags_and_keys_that_exist():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    blocks = [block for page in pages for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)]
    lines = re.findall(r"^apex [^|>&\n]*", "".join(blocks).replace("\\\n", ""), re.M)
    keys = {".".join(setting.key.split(".")[:2]) for setting in all_settings()}
    keys.add("algo.penalty")  # A guide gives it to an algorithm of its own.
    assert len(lines) > 50
    for words in (shlex.split(line, comments=True) for line in lines):
        if "--help" not in words:
            parsed(words)
        named = {found[1] for word in words if (found := re.match(r"(\w+\.\w+)[\w.]*=", word))}
        assert {key for key in named - keys if key.partition(".")[0] not in keys} == set(), words


def compose(*flags):
    for command in (["docker-compose"], ["docker", "compose"]):
        if shutil.which(command[0]) and run([*command, "version"]).returncode == 0:
            return [*command, "-f", DEPLOY / "compose.yaml", *flags, "config", "--format", "json"]
    pytest.skip("needs docker-compose")


def test_compose_accepts_its_file_and_publishes_ports_on_loopback_only():
    secrets = {"RAY_AUTH_TOKEN": "token", "GRAFANA_PASSWORD": "password"}
    done = run(compose(), env=os.environ | secrets | {"WORKERS": "5"})
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert set(services) == {"head", "worker", "prometheus", "grafana"}
    assert services["worker"]["deploy"]["replicas"] == 5
    assert {port["host_ip"] for spec in services.values() for port in spec.get("ports", [])} == {"127.0.0.1"}
    assert parsed(services["head"]["command"])["block"]
    assert parsed(services["worker"]["command"])["join"] == "head:6379"


def test_compose_gives_a_gpu_and_extras_when_asked_and_room_for_the_object_store():
    asked = {"RAY_AUTH_TOKEN": "token", "GRAFANA_PASSWORD": "password", "EXTRAS": "[atari]"}
    done = run(compose("--profile", "gpu"), env=os.environ | asked | {"NODE_MEMORY": "32gb"})
    assert (done.returncode, done.stderr) == (0, "")
    services = json.loads(done.stdout)["services"]
    assert services["head"]["build"]["args"] == {"EXTRAS": "[atari]"}
    assert "ARG EXTRAS" in (DEPLOY / "Dockerfile").read_text()
    [device] = services["gpu"]["deploy"]["resources"]["reservations"]["devices"]
    assert (device["capabilities"], parsed(services["gpu"]["command"])["cpus"]) == (["gpu"], 0)
    for name in "head", "worker", "gpu":
        assert int(services[name]["shm_size"]) >= 0.3 * int(services[name]["mem_limit"]) == 0.3 * 2**35


def test_compose_serves_a_run_on_loopback_with_a_token():
    service = read("compose.yaml")["services"]["serve"]
    assert (parsed(service["command"])["port"], service["ports"]) == (8765, ["127.0.0.1:8765:8765"])
    asked = {"RAY_AUTH_TOKEN": "token", "GRAFANA_PASSWORD": "password", "APEX_TOKEN": "sesame"}
    done = run(compose("--profile", "serve"), env=os.environ | asked)
    assert json.loads(done.stdout)["services"]["serve"]["environment"] == {"APEX_TOKEN": "sesame"}


def test_compose_starts_no_cluster_without_a_token():
    done = run(compose(), env=os.environ | {"RAY_AUTH_TOKEN": "", "GRAFANA_PASSWORD": "password"})
    assert done.returncode != 0
    assert "RAY_AUTH_TOKEN" in done.stderr


def test_composes_nodes_stop_together_and_have_time_for_a_save():
    services = read("compose.yaml")["services"]
    for node in services["head"], services["worker"], services["gpu"]:
        assert int(node["stop_grace_period"].removesuffix("s")) > SAVING_SECONDS
        assert "depends_on" not in node


def test_a_worker_of_compose_waits_for_its_head_and_then_becomes_its_command():
    *shell, script, name = read("compose.yaml")["services"]["worker"]["entrypoint"]
    late_head = 'apex() { [ "$waited" ]; }; sleep() { waited=1; echo waited; }; '
    done = run([*shell, late_head + script.replace("$$", "$"), name, "echo", "joined"])
    assert (done.returncode, done.stdout) == (0, "waited\njoined\n")


def test_slurm_signals_the_run_in_time_for_a_save():
    assert int(re.search(r"--signal=B:TERM@(\d+)", (DEPLOY / "slurm.sh").read_text())[1]) > SAVING_SECONDS


def test_every_folder_that_compose_mounts_exists():
    mounts = [
        path for service in read("compose.yaml")["services"].values() for path in service.get("volumes", [])
    ]
    folders = [mount.partition(":")[0] for mount in mounts if mount.startswith("./")]
    assert folders
    assert [folder for folder in folders if not (DEPLOY / folder).is_dir()] == []


def test_the_image_copies_only_what_exists_and_is_let_into_the_build():
    lines = (DEPLOY / "Dockerfile").read_text().splitlines()
    sources = {source for line in lines if line.startswith("COPY") for source in line.split()[1:-1]}
    let_in = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    assert sources == let_in
    assert all((ROOT / source).exists() for source in sources)


def test_the_rayjob_trains_a_valid_config_on_its_volume_and_is_scraped_where_it_listens():
    job = read("kuberay/rayjob.yaml")["spec"]
    arguments = parsed(shlex.split(job["entrypoint"].removeprefix("exec ")))
    config = apex.load_config(arguments["words"][0], parse_assignments(arguments["words"][1:]))
    cluster = job["rayClusterSpec"]
    pod = cluster["headGroupSpec"]["template"]
    [container], [volume] = pod["spec"]["containers"], pod["spec"]["volumes"]
    assert str(arguments["out"]).startswith(container["volumeMounts"][0]["mountPath"] + "/")
    assert volume["persistentVolumeClaim"]["claimName"] == read("kuberay/volume.yaml")["metadata"]["name"]

    monitor = read("kuberay/podmonitor.yaml")["spec"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert ports[monitor["podMetricsEndpoints"][0]["port"]] == config.metrics.port
    assert pod["metadata"]["annotations"]["prometheus.io/port"] == str(config.metrics.port)
    assert f"ray=={cluster['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_every_pod_of_the_rayjob_outlives_the_runs_last_save():
    job = read("kuberay/rayjob.yaml")["spec"]
    saving = int(YAML(typ="safe").load(job["runtimeEnvYAML"])["env_vars"]["RAY_JOB_STOP_WAIT_TIME_S"])
    groups = [job["rayClusterSpec"]["headGroupSpec"], *job["rayClusterSpec"]["workerGroupSpecs"]]
    pods = [group["template"]["spec"] for group in groups]
    assert min(pod["terminationGracePeriodSeconds"] for pod in pods) > saving
    stop, *waits = (pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"] for pod in pods)
    assert (stop[:3], stop[-1]) == (["ray", "job", "stop"], job["jobId"])
    assert len(waits) == 2
    assert waits[0] == waits[1]


def test_a_worker_pod_waits_for_a_learner_to_end_and_for_nothing_else(tmp_path):
    group = read("kuberay/rayjob.yaml")["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]
    *shell, script = group["template"]["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    titles = {"1": "ray::IDLE", "2": script, "3": f"ray::{HOSTS['learner'].__name__}.call"}
    for pid, title in titles.items():
        (tmp_path / pid).mkdir()
        (tmp_path / pid / "cmdline").write_text(f"{title}\0")
    ending = "sleep() { echo waited; rm 3/cmdline; }; "  # The learner ends during the first pause.
    done = run([*shell, ending + script.replace("/proc/", "")], cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "waited\n")


@pytest.mark.skipif("KUBERAY_SCHEMAS" not in os.environ, reason="KUBERAY_SCHEMAS names no schema folder")
def test_the_rayjob_fits_kuberays_schema():
    done = run([*CHECK, os.environ["KUBERAY_SCHEMAS"]])
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("kind", "group", "status", "said"),
    [
        ("RayJob", {"replicas": 1}, 0, "valid"),
        ("RayJob", {"replica": 1}, 1, "'replica' was unexpected"),
        ("RayJob", {"replicas": "1"}, 1, "not of type 'integer'"),
        ("RayJobs", {"replicas": 1}, 1, "no schema for ray.io/v1 RayJobs"),
    ],
)
def test_the_schema_check_refuses_misspelt_fields(tmp_path, kind, group, status, said):
    groups = {"type": "array", "items": {"properties": {"replicas": {"type": "integer"}}}}
    schema = {"properties": {"apiVersion": {}, "kind": {}, "groups": groups}}
    versions = [{"name": "v1", "schema": {"openAPIV3Schema": schema}}]
    spec = {"group": "ray.io", "names": {"kind": "RayJob"}, "versions": versions}
    (tmp_path / "crd.yaml").write_text(json.dumps({"kind": "CustomResourceDefinition", "spec": spec}))
    (tmp_path / "job").write_text(json.dumps({"apiVersion": "ray.io/v1", "kind": kind, "groups": [group]}))
    done = run([*CHECK, tmp_path, tmp_path / "job"])
    assert (done.returncode, said in done.stdout) == (status, True), done.stdout + done.stderr


def test_the_cluster_file_fits_rays_schema(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    cluster = read("ray-cluster.yaml")
    validate_config(prepare_config(cluster))
    assert all(map(os.path.exists, cluster["file_mounts"].values()))
    assert "ssh_private_key" in cluster["auth"]  # Or the head is given none, and cannot reach its workers.


@pytest.mark.parametrize(("sizes", "grows"), [({}, False), ({"min_workers": 1}, True)])
def test_the_launchers_cluster_counts_as_autoscaled_only_if_it_can_grow(tmp_path, sizes, grows):
    from ray.autoscaler._private.util import prepare_config

    (on_head := tmp_path / "head.yaml").write_text(
        json.dumps(prepare_config(read("ray-cluster.yaml") | sizes))
    )
    assert file_allows_growth(on_head) == grows


@pytest.mark.parametrize("checker", [["bash", "-n"], ["shellcheck"]], ids=["bash", "shellcheck"])
def test_the_slurm_script_is_sound(checker):
    if not shutil.which(checker[0]):
        pytest.skip(f"needs {checker[0]}")
    done = run([*checker, DEPLOY / "slurm.sh"])
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
