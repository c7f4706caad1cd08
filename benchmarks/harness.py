"""Starts one side of a comparison in a fresh process, and reads what it measured."""

import json
import subprocess
import sys
import tempfile
import time
import venv
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
OUT = HERE / "out"
DEADLINE = 3600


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


def side(script, function, *args):
    """Call a function of sides/SCRIPT.py. `launched` is when its process was started."""
    python = sys.executable if script == "ours" else peers_python()
    launched = time.time()
    command = [python, HERE / "sides" / "call.py", script, function, json.dumps(args)]
    return json.loads(_run(command).splitlines()[-1]) | {"launched": launched}


def train(*words):
    """Run `apex train`; return its reports, timed from the process's start, and its wall time."""
    with tempfile.TemporaryDirectory() as folder:
        launched = time.time()
        _run([sys.executable, "-m", "apex", "train", *map(str, words), "--out", folder])
        seconds = time.time() - launched
        reports = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return [report | {"time": report["time"] - launched} for report in reports], seconds


def _run(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout
