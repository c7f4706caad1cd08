"""What do datasets give? Demonstrations on Hopper, offline learning, and the time to load a million steps.

    python benchmarks/datasets.py [demonstrations] [offline] [loading] [KEY=VALUE ...] [--report]

The agents that are recorded are trained first, unless an option names a run. KEY=VALUE applies to the
runs that learn from the recordings, and to their controls. Everything that has finished is kept in
out/datasets, so the script can be stopped and started again.
"""

import argparse
import json
import re
import shutil
import tempfile
import time
from pathlib import Path

import minari
import numpy as np
from gymnasium import spaces

import apex
from apex.config.layers import parse_assignments
from apex.datasets.writer import Writer
from apex.record import record
from harness import OUT

FOLDER = OUT / "datasets"
SEEDS = range(3)
HOPPER = {"env.id": "Hopper-v5", "algo.name": "xqc", "stop.env_steps": 100_000}
# The half-trained agents have settings of their own, so that their recordings do not move with the defaults.
SLOW_HOPPER = HOPPER | {"algo.n_step": 3, "algo.lr": 1e-3, "algo.lr_schedule": "constant"}
SLOW_LANDER = {"env.id": "LunarLander-v3", "algo.name": "mdqn", "stop.env_steps": 100_000}
SLOW_LANDER |= {"algo.lr": 1e-3, "algo.target_every": 32, "replay.samples_per_insert": 16}
# By the name of its option: how an agent is trained, and the episodes that are recorded of it.
AGENTS = {
    "good-hopper": (HOPPER | {"stop.eval_return": 3000, "eval.every_steps": 5000}, 20),
    "half-hopper": (SLOW_HOPPER | {"stop.eval_return": 1200, "eval.every_steps": 1000}, 200),
    "half-lander": (SLOW_LANDER | {"stop.eval_return": 50, "eval.every_steps": 2000}, 200),
}
TARGET = 2500
EPISODE_LENGTHS = (1000, 200, 50)


def kept(name, measure, options):
    """The result of `measure`, from an earlier start if there was one. None if it is not to be run."""
    path = FOLDER / f"{name}.json"
    if not path.exists() and not options.report:
        print(name, flush=True)
        partial = path.with_suffix(".partial")
        partial.write_text(json.dumps(measure()))
        partial.replace(path)
    return json.loads(path.read_text()) if path.exists() else None


def recording(name, options):
    dataset = FOLDER / name
    if not dataset.exists():
        settings, episodes = AGENTS[name]
        if (run := getattr(options, name.replace("-", "_"))) is None:
            run = FOLDER / f"{name}-run"
            if (run / "checkpoints/latest/manifest.json").exists():
                apex.resume(run, local=True)
            else:
                shutil.rmtree(run, ignore_errors=True)
                apex.train(None, settings | {"seed": 100}, out=run, local=True)
        print(record(run, str(dataset), {}, episodes, 0, "best"))
    return dataset


def tag(options):
    """Other settings have other results."""
    return "".join(re.sub(r"[^\w.=]", "_", f"_{key}={value}") for key, value in options.settings.items())


def demonstrations(options):
    def steps_to_target(seed, has_data):
        settings = HOPPER | {"seed": seed, "stop.eval_return": TARGET, "eval.every_steps": 2500}
        settings |= options.settings
        if has_data:
            settings["data.path"] = recording("good-hopper", options)
        else:
            settings = {key: value for key, value in settings.items() if not re.match("data|algo.imit", key)}
        with tempfile.TemporaryDirectory() as run:
            preset = "demonstrations" if has_data else None
            result = apex.train(preset, settings, out=run, local=True, quiet=True)
        return {"steps": result.env_steps, "seconds": result.seconds, "reason": result.reason}

    print(f"\n| Hopper, to a return of {TARGET} | steps, by seed | seconds |\n|---|---|---|")
    for label, has_data in ("with", True), ("without", False):
        found = [
            kept(f"{label}-{seed}{tag(options)}", lambda s=seed, d=has_data: steps_to_target(s, d), options)
            for seed in SEEDS
        ]
        runs = list(filter(None, found))
        steps = ", ".join(
            f"{'over ' * (run['reason'] != 'stop.eval_return')}{run['steps']:,}" for run in runs
        )
        seconds = ", ".join(f"{run['seconds']:.0f}" for run in runs)
        print(f"| {label} demonstrations | {steps} | {seconds} |")


def offline(options):
    def returns(name, seed, pull):
        dataset = recording(name, options)
        settings = {"data.path": dataset, "actors.count": 0, "seed": seed, "stop.updates": options.updates}
        with tempfile.TemporaryDirectory() as run:
            result = apex.train(None, settings | options.settings | pull, out=run, local=True, quiet=True)
            scores = {
                which: apex.evaluate(run, episodes=50, seed=0, which=which)["return_mean"]
                for which in ("latest", "best")
            }
        recorded = np.mean([episode.rewards.sum() for episode in minari.MinariDataset(dataset / "data")])
        return scores | {"recorded": recorded, "seconds": result.seconds}

    print(f"\n| Offline, {options.updates:,} updates | recordings | latest agent, by seed | best agent |")
    print("|---|---|---|---|")
    for name in "half-lander", "half-hopper":
        for label, pull in ("default", {}), ("no-imitation", {"algo.imitation": 0}):
            found = [
                kept(
                    f"{name}-{label}-{options.updates}-{seed}{tag(options)}",
                    lambda name=name, seed=seed, pull=pull: returns(name, seed, pull),
                    options,
                )
                for seed in SEEDS
            ]
            if runs := list(filter(None, found)):
                scores = (", ".join(f"{run[which]:.0f}" for run in runs) for which in ("latest", "best"))
                print(f"| {name}, {label} | {runs[0]['recorded']:.0f} | {' | '.join(scores)} |")


def loading(options):
    """What checking and loading a million steps of Hopper's size add to a run of one update on Ray."""

    def episodes(count, length):
        rng = np.random.default_rng(0)
        for _ in range(count):
            yield {
                "observations": rng.standard_normal((length + 1, 11)),
                "actions": rng.uniform(-1, 1, (length, 3)).astype(np.float32),
                "rewards": rng.standard_normal(length),
                "terminations": np.zeros(length, bool),
                "truncations": np.arange(length) == length - 1,
            }

    def seconds(count, length):
        with tempfile.TemporaryDirectory() as folder:
            both = (spaces.Box(-np.inf, np.inf, (11,), np.float64), spaces.Box(-1, 1, (3,)))
            Writer(f"{folder}/set").write(episodes(count, length), both, None, "random")
            settings = {
                "data.path": f"{folder}/set",
                "actors.count": 0,
                "stop.updates": 1,
                "replay.shards": 2,
            }
            start = time.monotonic()
            apex.train(None, settings, out=Path(folder, "run"), quiet=True)
            return time.monotonic() - start

    print("\n| A million steps, in episodes of | seconds | more than with 10 steps |\n|---|---|---|")
    empty = kept("loading-nothing", lambda: min(seconds(1, 10), seconds(1, 10)), options)
    for length in EPISODE_LENGTHS:
        if full := kept(f"loading-{length}", lambda length=length: seconds(10**6 // length, length), options):
            print(f"| {length} | {full:.1f} | {full - empty:.1f} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loading, offline, demonstrations)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="PART | KEY=VALUE")
    parser.add_argument("--report", action="store_true", help="only report what has finished")
    parser.add_argument("--updates", type=int, default=20_000, help="of each offline run")
    for agent in AGENTS:
        parser.add_argument(f"--{agent}", type=Path, metavar="RUN", help="record this run's best agent")
    options = parser.parse_intermixed_args()
    options.settings = parse_assignments(word for word in options.words if word not in parts)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for part in [word for word in options.words if word in parts] or parts:
        parts[part](options)
