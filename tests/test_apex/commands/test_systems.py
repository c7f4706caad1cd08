"""Signals and limits of the operating system. Windows, a Mac and control groups have stand-ins."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch

from apex.plan import machine
from apex.runtime.ray_nodes import usable_gpus
from apex.runtime.signals import deferred_signals
from processes import eventually, family, gone, signal_all, started
from toy_children import survivors

WINDOWS = "import subprocess, sys, typer; sys.modules['fcntl'] = None\n"
COMMAND = "from apex.cli.main import main; sys.argv[1:] = {!r}.split(); main()"
CALL = (
    "import apex\ntry: apex.train('cartpole')\nexcept apex.ConfigError as error: sys.exit(f'error: {error}')"
)


@pytest.mark.parametrize(
    "script",
    [
        COMMAND.format("cluster up --host 127.0.0.1"),
        pytest.param(COMMAND.format("train cartpole"), marks=pytest.mark.slow),
        pytest.param(CALL, marks=pytest.mark.slow),
    ],
    ids=["apex cluster", "apex train", "apex.train"],
)
def test_windows_gets_one_line_that_names_wsl(tmp_path, script):
    command = [sys.executable, "-c", WINDOWS + script]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    [line] = done.stderr.splitlines()
    assert done.returncode and line.startswith("error: ") and "WSL" in line
    assert list(tmp_path.iterdir()) == []


def test_a_machine_offers_what_its_nested_control_group_allows_and_torchs_gpus(tmp_path, monkeypatch):
    (tmp_path / "slurm/job/step").mkdir(parents=True)
    (tmp_path / "slurm/job/memory.max").write_text(str(10**9))
    (tmp_path / "slurm/job/cpu.max").write_text("100000 100000")
    (tmp_path / "own").write_text("0::/slurm/job/step")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(machine, "SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for is_usable in False, True:
        monkeypatch.setattr(torch.cuda, "is_available", lambda is_usable=is_usable: is_usable)
        assert machine.offer() == machine.Offer(1, 2 * is_usable, 7 * 10**8, 3 * 10**8)


@pytest.mark.parametrize(("kind", "gpus"), [("M1", 0), ("M3-Max", 0), ("M60", 1), ("A100", 1)])
def test_apples_gpu_does_not_count_on_a_ray_that_the_user_started(kind, gpus):
    assert usable_gpus({"CPU": 8.0, "GPU": 1.0, f"accelerator_type:{kind}": 1.0}) == gpus


def test_in_local_mode_an_environment_can_end_the_processes_that_it_starts():
    with deferred_signals():
        assert survivors() == []


SLOW_SAVE = """
import pathlib, signal, time
from apex.runtime.private_ray import private_ray
from apex.runtime.signals import deferred_signals

with deferred_signals(), private_ray(1, pathlib.Path("ray.log")):
    signal.raise_signal(signal.SIGTERM)
    time.sleep(4)
"""


@pytest.mark.slow
def test_ray_leaves_sigterm_to_the_driver_however_long_its_save_takes(tmp_path):
    with started([sys.executable, "-c", SLOW_SAVE], tmp_path) as driver:
        assert (driver.wait(100), next(tmp_path.glob("*.err")).read_text()) == (0, "")


# Ray counts a GPU, and has no help from the kernel in ending its processes.
MAC = """
import pathlib, time, ray
from ray._private import utils
from ray._private.accelerators.apple_gpu import AppleGPUAcceleratorManager
from apex.runtime import ray_internals
from apex.runtime.private_ray import private_ray

AppleGPUAcceleratorManager.get_current_node_num_accelerators = staticmethod(lambda: 1)
utils.detect_fate_sharing_support = lambda: False
bare_head = ray_internals.bare_head
ray_internals.bare_head = lambda own_sessions: bare_head(False)
with private_ray(1, pathlib.Path("ray.log")):
    pathlib.Path("gpus").write_text(str(ray.cluster_resources().get("GPU", 0)))
    time.sleep(200)
"""


@pytest.mark.slow
def test_on_a_mac_a_private_ray_has_no_gpu_outlives_sigterm_and_ends_with_a_killed_driver(tmp_path):
    with started(["env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-c", MAC], tmp_path) as driver:
        assert eventually((tmp_path / "gpus").read_text) == "0"
        processes = family(driver)
        assert any("reaper" in " ".join(process.cmdline()) for process in processes)
        signal_all(processes[1:], signal.SIGTERM)
        assert psutil.wait_procs(psutil.Process(driver.pid).children(), 1)[0] == []
        os.kill(driver.pid, signal.SIGKILL)
        assert gone(processes)
