"""Stores what a release makes and offers, for test_released.py to hold later versions to.

With that release installed, and its examples copied to FOLDER/examples:

    python tests/released/store.py FOLDER
"""

import dataclasses
import inspect
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import typer

import apex
from apex import presets
from apex.cli.main import app
from apex.metrics.definitions import DEFINITIONS, LIFETIME_MEANS, MEANS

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
RUNS = {
    "dqn": _REPLAY | {"env.id": "CartPole-v1", "replay.shards": 2, "algo.lr_schedule": "linear"},
    "sac": _REPLAY | {"env.id": "Pendulum-v1", "algo.priority": "la3p"},
    "r2d2": _REPLAY | {"env.id": "CartPole-v1", "algo": {"name": "r2d2", "lstm": 4}, "learner.batch_size": 2},
    "ppo": _QUEUE | {"env.id": "Pendulum-v1", "algo.lstm": 4},
    "pixels": _REPLAY | {"env.id": "MinAtar/Breakout-v1", "algo.hidden": [2], "replay.capacity": 120},
    "game": _REPLAY | {"env.id": "pettingzoo.classic.tictactoe.tictactoe:env"},
    "own-algorithm": _REPLAY | {"env.id": "CartPole-v1", "algo.name": "own_algorithm:SoftQ"},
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
        taken.append(agent.act(agent.spec.nest(columns)).tolist())
    return taken


def surface():
    """The public names, each with its parameters and members, and the commands, presets and metrics."""
    needed = {"demonstrations": {"data.path": "lessons-v0", "env.id": "CartPole-v1"}}
    return {
        "python": {name: _offered(getattr(apex, name)) for name in apex.__all__},
        "commands": _commands(typer.main.get_command(app), "apex"),
        "presets": {name: apex.load_config(name, needed.get(name)).to_dict() for name in presets.paths()},
        "metrics": sorted(DEFINITIONS | MEANS | LIFETIME_MEANS),
    }


def _offered(public):
    if not inspect.isclass(public):
        return {"": _parameters(public)}
    members = {name: member for name, member in vars(public).items() if not name.startswith("_")}
    found = {name: _parameters(member) for name, member in members.items()}
    if dataclasses.is_dataclass(public) or "__init__" in vars(public):
        found[""] = _parameters(public.__init__)
    return found


def _parameters(function):
    return list(inspect.signature(function).parameters) if inspect.isfunction(function) else []


def _commands(command, words):
    flags = [flag for parameter in command.params for flag in parameter.opts if flag.startswith("-")]
    found = {words: flags}
    for name, inner in getattr(command, "commands", {}).items():
        found |= _commands(inner, f"{words} {name}")
    return found


def main(folder):
    sys.path.append(str(folder / "examples"))
    expected = {}
    for name, settings in RUNS.items():
        run = folder / "stored" / name
        apex.train(None, _SMALL | settings, out=run, local=True, quiet=True)
        for events in (run / "tensorboard").iterdir():  # Its name holds the machine's.
            events.rename(events.with_name("events.out.tfevents.0"))
        with tempfile.TemporaryDirectory() as scratch:
            copy = shutil.copytree(run, Path(scratch, name))
            resumed = apex.resume(copy, {"stop.env_steps": STEPS + MORE_STEPS}, local=True, quiet=True)
        expected[name] = {"actions": actions(run), "updates_after_resume": resumed.updates}
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")
    (folder / "surface.json").write_text(json.dumps(surface()) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
