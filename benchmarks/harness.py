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


def side(script, function, *args):
    """Call a function of sides/SCRIPT.py. `solved_at` comes back as seconds since its process started."""
    python = sys.executable if script.startswith("ours") else peers_python()
    launched = time.time()
    command = [python, HERE / "sides" / "call.py", script, function, json.dumps(args)]
    found = json.loads(_run(command).splitlines()[-1])
    return {name: value - launched if name == "solved_at" else value for name, value in found.items()}


def train(*words, episodes=0):
    """Run `apex train`; return its reports, timed from the process's start, and its wall time.

    With `episodes`, the last report also has the `best` and the `latest` agent's mean on that many new ones.
    """
    with tempfile.TemporaryDirectory() as folder:
        launched = time.time()
        _run([*APEX, "train", *map(str, words), "--out", folder])
        seconds = time.time() - launched
        reports = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        for which in ("best", "latest") if episodes else ():
            flags = ["--which", which, "--episodes", str(episodes), "--seed", "0", "--json"]
            reports[-1][which] = json.loads(_run([*APEX, "eval", folder, *flags]))["return_mean"]
        return [report | {"time": report["time"] - launched} for report in reports], seconds


def _run(command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    if done.returncode:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    return done.stdout
