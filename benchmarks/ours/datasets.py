"""What demonstrations and offline training learn, and how long a dataset takes to load."""

import math
import tempfile
import time
from pathlib import Path

import minari
import numpy as np
from gymnasium import spaces

import apex
from apex.datasets.writer import Writer
from apex.record import record
from harness import OUT
from ours.runs import trained

HOPPER = {"env.id": "Hopper-v5", "algo.name": "xqc", "stop.env_steps": 100_000}
# The half-trained agents have settings of their own, so that their recordings do not move with the defaults.
SLOW_HOPPER = HOPPER | {"algo.n_step": 3, "algo.lr": 1e-3}
SLOW_LANDER = {"env.id": "LunarLander-v3", "algo.name": "mdqn", "stop.env_steps": 100_000}
SLOW_LANDER |= {"algo.lr": {0: 1e-3, "100%": 0}, "algo.target_every": 32, "replay.samples_per_insert": 16}
# How each agent is trained, and the episodes that are recorded of it.
AGENTS = {
    "good-hopper": (HOPPER | {"stop.eval_return": 3000, "eval.every_steps": 5000}, 20),
    "half-hopper": (SLOW_HOPPER | {"stop.eval_return": 1200, "eval.every_steps": 1000}, 200),
    "half-lander": (SLOW_LANDER | {"stop.eval_return": 50, "eval.every_steps": 2000}, 200),
}


def recording(agent):
    """It is made once, and kept for all the runs that learn from it."""
    dataset = OUT / "recordings" / agent
    if not dataset.exists():
        settings, episodes = AGENTS[agent]
        with trained(None, settings | {"seed": 100}, local=True) as run:
            record(run, str(dataset), {}, episodes, 0, "best")
    return dataset


def demonstrations(seed, has_data, target=2500):
    """The steps that Hopper takes to reach the target."""
    settings = HOPPER | {"seed": seed, "stop.eval_return": target, "eval.every_steps": 2500}
    if has_data:
        settings["data.path"] = recording("good-hopper")
    with tempfile.TemporaryDirectory() as run:
        result = apex.train("demonstrations" if has_data else None, settings, out=run, local=True, quiet=True)
    return {"steps": result.env_steps if result.reason == "stop.eval_return" else math.inf}


def offline(seed, agent, settings, updates=20_000):
    """The mean return of the recordings, and that of an agent which has learnt from them alone."""
    dataset = recording(agent)
    settings |= {"data.path": str(dataset), "actors.count": 0, "seed": seed, "stop.updates": updates}
    with trained(None, settings, local=True) as run:
        learnt = apex.evaluate(run, episodes=50, seed=0, which="latest")["return_mean"]
    recorded = np.mean([episode.rewards.sum() for episode in minari.MinariDataset(dataset / "data")])
    return {"recordings": recorded, "last agent": learnt}


def loading(seed, length, steps=10**6):
    """What checking and loading so many steps of Hopper's size add to a run of one update on Ray."""
    rng = np.random.default_rng(seed)
    nearly_empty = min(_seconds_of_a_run(1, 10, rng) for _ in range(2))  # The first also pays for imports.
    return {"seconds": _seconds_of_a_run(steps // length, length, rng) - nearly_empty}


def _seconds_of_a_run(count, length, rng):
    episodes = (
        {
            "observations": rng.standard_normal((length + 1, 11)),
            "actions": rng.uniform(-1, 1, (length, 3)).astype(np.float32),
            "rewards": rng.standard_normal(length),
            "terminations": np.zeros(length, bool),
            "truncations": np.arange(length) == length - 1,
        }
        for _ in range(count)
    )
    with tempfile.TemporaryDirectory() as folder:
        both = (spaces.Box(-np.inf, np.inf, (11,), np.float64), spaces.Box(-1, 1, (3,)))
        Writer(f"{folder}/set").write(episodes, both, None, "random")
        settings = {"data.path": f"{folder}/set", "actors.count": 0, "stop.updates": 1, "replay.shards": 2}
        start = time.monotonic()
        apex.train(None, settings, out=Path(folder, "run"), quiet=True)
        return time.monotonic() - start
