"""Starting the command as a process, and watching it from outside."""

import ipaddress
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from building import TOYS

APEX = str(Path(sys.executable).with_name("apex"))
ENDLESS = ["stop.eval_return=null", "stop.env_steps=null", "stop.seconds=250"]


@contextmanager
def started(command, cwd, **options):
    """A process in a session of its own, which is ended with all its children if the test leaves it."""
    environment = os.environ | {"PYTHONPATH": TOYS, "HOME": str(cwd)}
    with (cwd / f"{Path(command[0]).name}.err").open("w") as errors:
        process = subprocess.Popen(
            command, cwd=cwd, env=environment, stderr=errors, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        for member in family(process):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait(30)


def family(process):
    if process.poll() is not None:
        return []
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def signal_all(processes, number):
    """As systemd or Slurm does. The first, which is the driver or the node, gets it last."""
    for process in reversed(processes):
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def hosts(run, role):
    """The processes of a role, among the run's own."""
    found = []
    for process in family(run):
        with suppress(psutil.NoSuchProcess):
            if " ".join(process.cmdline()).startswith(f"ray::Hosted{role.title()}"):
                found.append(process)
    return found


def finished(words, cwd, wrapper=()):
    command = [*wrapper, APEX, "train", *words, "--out", "run"]
    with started(command, cwd) as process:
        return process.wait(280), (cwd / f"{Path(command[0]).name}.err").read_text()


def eventually(probe, seconds=150):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, LookupError, ValueError):
            if found := probe():
                return found
        time.sleep(0.3)
    pytest.fail(f"{probe} did not hold within {seconds} s")


def gone(processes):
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return eventually(lambda: not any(map(alive, processes)), 20)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get(port, path):
    return (
        urllib.request.build_opener(urllib.request.ProxyHandler({}))
        .open(f"http://127.0.0.1:{port}{path}", timeout=5)
        .read()
    )


def is_loopback(host):
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing) and not os.environ.get("CI"), reason=f"needs {missing}")
