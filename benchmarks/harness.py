"""Starts one side of a comparison in a fresh process, and reads what it measured."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

HERE = Path(__file__).parent
OUT = HERE / "out"
DEADLINE = 3600
RELEASE = "bc0cc29"
APEX = [sys.executable, "-m", "apex"]


@cache
def peers_python():
    folder = HERE / ".peers"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        venv.create(folder, with_pip=True)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "-r", HERE / "peers.txt"], check=True, timeout=DEADLINE
        )
        ready.touch()
    return python


@cache
def release_environment():
    """The environment variables under which `APEX` runs the last release, from this clone's history."""
    folder = OUT / RELEASE
    if not folder.exists():
        OUT.mkdir(exist_ok=True)
        archive = folder.with_suffix(".tar")
        _run(["git", "-C", HERE.parent, "archive", "--output", archive.absolute(), RELEASE, "src"])
        shutil.unpack_archive(archive, folder)
    return os.environ | {"PYTHONPATH": str(folder.absolute() / "src")}


def side(script, function, *args, release=False):
    """Call a function of sides/SCRIPT.py. `solved_at` comes back as seconds since its process started."""
    python = sys.executable if script.startswith("ours") else peers_python()
    launched = time.time()
    command = [python, HERE / "sides" / "call.py", script, function, json.dumps(args)]
    found = json.loads(_run(command, release_environment() if release else None).splitlines()[-1])
    return {name: value - launched if name == "solved_at" else value for name, value in found.items()}


def train(*words, episodes=0, release=False):
    """Run `apex train`; return its reports, timed from the process's start, and its wall time.

    With `episodes`, the last report also has the `best` and the `latest` agent's mean on that many new ones.
    """
    with tempfile.TemporaryDirectory() as folder:
        launched = time.time()
        _run([*APEX, "train", *map(str, words), "--out", folder], release_environment() if release else None)
        seconds = time.time() - launched
        reports = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        for which in ("best", "latest") if episodes else ():
            flags = ["--which", which, "--episodes", str(episodes), "--seed", "0", "--json"]
            reports[-1][which] = json.loads(_run([*APEX, "eval", folder, *flags]))["return_mean"]
        return [report | {"time": report["time"] - launched} for report in reports], seconds


def learner_megabytes(*words, release=False):
    """The most memory that the learner's process holds in a run on Ray, looked at five times a second."""
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as beside:
        command = [*APEX, "train", *words, "--out", folder]
        run, most = beside.submit(_run, command, release_environment() if release else None), 0
        while not wait([run], 0.2).done:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if "ray::HostedLearner" in " ".join(process.cmdline()):
                        most = max(most, process.memory_info().rss)
        run.result()
    return most / 1e6


def _run(command, environment=None):
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, env=environment)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout
