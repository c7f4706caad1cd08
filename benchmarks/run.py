"""Measures apex-rl and its peers, in turn, on this machine. Keep it otherwise idle.

    python benchmarks/run.py [NAME ...]

Prints each figure as median (lowest to highest) over seeds, and writes out/NAME.json.
"""

import argparse
import json
import math
from functools import partial
from statistics import median

import apex
from harness import OUT, side, train

WINDOW = 8  # Seconds over which a rate of updates is taken.
SAME_WORK = {
    "dqn": [
        "env.id=CartPole-v1",
        "algo.hidden=[256,256]",
        "algo.layer_norm=false",
        "algo.normalize_obs=false",
        "learner.batch_size=64",
        "replay.samples_per_insert=32",
        "replay.prioritized=true",
    ],
    "sac": [
        "env.id=Pendulum-v1",
        "algo.hidden=[256,256]",
        "algo.layer_norm=false",
        "algo.normalize_obs=false",
        "learner.batch_size=256",
        "replay.samples_per_insert=256",
    ],
}


def solve(preset, seed):
    """Seconds from the process's start to the first evaluation at the target; inf if none is."""
    config = apex.load_config(preset)
    target = config.stop.eval_return
    peer = side("sb3", "solve", config.algo.name, seed, target, config.eval.every_steps, config.eval.episodes)
    figures = {"SB3": peer["solved_at"] - peer["launched"] if peer["solved_at"] else math.inf}
    for name, flags in (("Ray", []), ("local", ["--local"])):
        reports, seconds = train(preset, f"seed={seed}", *flags)
        solved = (report["time"] for report in reports if report.get("eval_return", -math.inf) >= target)
        figures |= {name: next(solved, math.inf), f"{name}, to exit": seconds}
    return figures


def updates_on_ray(words, seed):
    reports, _ = train(*words, f"seed={seed}", f"stop.seconds={WINDOW + 2}", "eval.episodes=0")
    first, *_, last = (report for report in reports if 2 <= report["train_seconds"] <= WINDOW + 2)
    return (last["updates"] - first["updates"]) / (last["train_seconds"] - first["train_seconds"])


def dqn_updates(seed):
    return {
        "SB3": side("sb3", "updates", "dqn", seed, WINDOW)["rate"],
        "RLlib": side("rllib", "updates", seed, WINDOW)["rate"],
        "Ray": updates_on_ray(SAME_WORK["dqn"], seed),
        "in memory": side("ours", "updates_in_memory", SAME_WORK["dqn"], WINDOW / 2)["rate"],
    }


def sac_updates(seed):
    return {
        "SB3": side("sb3", "updates", "sac", seed, WINDOW)["rate"],
        "Ray": updates_on_ray(SAME_WORK["sac"], seed),
    }


def replay(seed):
    """Steps drawn and reprioritized per second."""
    sides = {
        "ours": ("ours", 10**6),
        "ours at 100k": ("ours", 10**5),
        "cpprb": ("cpprb_buffer", 10**6),
        "RLlib": ("rllib", 10**6),
    }
    found = {
        name: side(script, "replay", capacity, [512, 4096], seed, 1.5)
        for name, (script, capacity) in sides.items()
    }
    return {f"{name}, {batch}": rates[batch] for batch in ("512", "4096") for name, rates in found.items()}


def act(seed):
    """Microseconds for one greedy action of a 256x256 network."""
    found = {"SB3": side("sb3", "act", 1), "ours": side("ours", "act", 1)}
    return {
        f"{name}, {algorithm}": 1e6 / rates[algorithm]
        for algorithm in ("dqn", "sac")
        for name, rates in found.items()
    }


# Name: the measurement, its number of seeds, and the ratios to show.
BENCHMARKS = {
    "cartpole": (
        partial(solve, "cartpole"),
        5,
        [("Ray", "SB3"), ("local", "SB3")],
    ),
    "pendulum": (
        partial(solve, "pendulum"),
        5,
        [("Ray", "SB3"), ("local", "SB3")],
    ),
    "dqn-updates": (dqn_updates, 3, [("Ray", "SB3"), ("Ray", "RLlib"), ("Ray", "in memory")]),
    "sac-updates": (sac_updates, 3, [("Ray", "SB3")]),
    "replay": (
        replay,
        3,
        [
            (f"ours, {batch}", f"{other}, {batch}")
            for other in ("cpprb", "RLlib", "ours at 100k")
            for batch in (512, 4096)
        ],
    ),
    "act": (act, 3, [("ours, dqn", "SB3, dqn"), ("ours, sac", "SB3, sac")]),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)}; by default all"
    )
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"no benchmark is called {unknown.pop()}")
    OUT.mkdir(exist_ok=True)
    for name in names:
        measure, seeds, ratios = BENCHMARKS[name]
        runs = [measure(seed) for seed in range(seeds)]
        figures = {key: [run[key] for run in runs] for key in runs[0]}
        (OUT / f"{name}.json").write_text(json.dumps(figures, indent=2))
        print(f"\n{name}")
        for key, values in figures.items():
            print(f"  {key:<24}{median(values):>14,.1f}  ({min(values):,.1f} to {max(values):,.1f})")
        for ours, theirs in ratios:
            print(f"  {ours} / {theirs} = {median(figures[ours]) / median(figures[theirs]):.2f}", flush=True)


if __name__ == "__main__":
    main()
