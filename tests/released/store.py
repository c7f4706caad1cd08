"""Stores what a release makes, for test_released.py to hold later versions to.

With that release installed, and its examples copied to FOLDER/examples:

    python tests/released/store.py FOLDER
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import apex

STEPS, MORE_STEPS = 400, 160
_SMALL = {"algo.hidden": [8], "stop.env_steps": STEPS, "eval.episodes": 2, "eval.max_steps": 20}
_REPLAY = {
    "replay.warmup": 100,
    "replay.capacity": 1000,
    "replay.samples_per_insert": 4,
    "learner.batch_size": 16,
    "actors.envs": 4,
    "checkpoint.replay": True,
}
_QUEUE = {"algo.name": "ppo", "algo.rollout": 8, "learner.batch_size": 64, "actors.envs": 4}
DATASET = "lessons-v0"  # Recorded from the first run, into FOLDER/datasets.
_GAME = {"env.id": "pettingzoo.classic.tictactoe.tictactoe:env", "eval.opponent": "random"}
_BITS = {"env.id": "apex.environments:BitFlip", "env.kwargs.bits": 4, "replay.capacity": 400}
_FRAMES = {"env.id": "MinAtar/Breakout-v1", "algo.hidden": [2], "replay.capacity": 120, "views.frames": 2}
RUNS = {
    "mdqn": _REPLAY | {"env.id": "CartPole-v1", "replay.shards": 2},
    "xqc": _REPLAY | {"env.id": "Pendulum-v1"},
    "multi-discrete": _REPLAY | {"env.id": "stored_envs:Dials", "checkpoint.replay": False},
    "hybrid": {"env.id": "stored_envs:Hybrid"} | _QUEUE,
    "compressed": _REPLAY | _FRAMES | {"replay.compress": True},
    "hindsight": _REPLAY | _BITS,
    "dataset": _REPLAY | {"data.path": DATASET, "algo.imitation": 1},
    "past-versions": _REPLAY | _GAME | {"agents.past": 0.5, "agents.past_every": 100},
    "schedule": _REPLAY | {"env.id": "CartPole-v1", "algo": {"name": "dqn", "lr": {0: 1e-3, 1000: 1e-4}}},
}


def actions(run):
    """What the latest agent does along a fixed stream of random observations."""
    agent, rng = apex.load_agent(run, "latest"), np.random.default_rng(0)
    taken = []
    for _ in range(10):
        columns = {}
        for name, leaf in agent.spec.leaves.items():
            shape = (4, *leaf.shape)
            values = rng.normal(size=shape) if leaf.dtype.startswith("float") else rng.integers(2, size=shape)
            columns[name] = values.astype(leaf.dtype)
        action = agent.act(agent.spec.nest(columns))
        parts = [action[name] for name in sorted(action)] if isinstance(action, dict) else [action]
        taken.append(np.concatenate([np.ravel(part) for part in parts]).tolist())
    return taken


def main(folder):
    sys.path.append(str(folder / "examples"))
    os.environ["MINARI_DATASETS_PATH"] = str(folder / "datasets")
    expected = {}
    for name, settings in RUNS.items():
        run = folder / "stored" / name
        apex.train(None, _SMALL | settings, out=run, local=True, quiet=True)
        if not expected:
            record = ["record", str(run), "--episodes", "3", "--out", DATASET]
            subprocess.run([sys.executable, "-m", "apex", *record], check=True)
        for events in (run / "tensorboard").iterdir():  # Its name holds the machine's.
            events.rename(events.with_name("events.out.tfevents.0"))
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(run, Path(scratch, name))
            resumed = apex.resume(copy, {"stop.env_steps": STEPS + MORE_STEPS}, local=True, quiet=True)
        expected[name] = {"actions": actions(run), "updates_after_resume": resumed.updates}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
