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
WORKERS = {
    "CartPole": (None, "env.id=CartPole-v1"),
    "CartPole x256": (None, "env.id=CartPole-v1", "actors.envs=256"),
    "HalfCheetah": ("halfcheetah",),
    "Pong": ("pong",),
}


def solve(preset, seed):
    """Seconds from the process's start to the first evaluation at the target; inf if none is."""
    config = apex.load_config(preset)
    target = config.stop.eval_return
    peer = side("sb3", "solve", config.algo.name, seed, target, config.eval.every_steps, config.eval.episodes)
    figures = {"SB3": peer["solved_at"]}
    for name, flags in (("Ray", []), ("local", ["--local"])):
        reports, seconds = train(preset, f"seed={seed}", *flags)
        solved = (report["time"] for report in reports if report.get("eval_return", -math.inf) >= target)
        figures |= {name: next(solved, math.inf), f"{name}, to exit": seconds}
    return figures


def rate_on_ray(words, seed, counter="updates"):
    reports, _ = train(*words, f"seed={seed}", f"stop.seconds={WINDOW + 2}", "eval.episodes=0")
    first, *_, last = (report for report in reports if 2 <= report["train_seconds"] <= WINDOW + 2)
    return (last[counter] - first[counter]) / (last["train_seconds"] - first["train_seconds"])


def dqn_updates(seed):
    return {
        "SB3": side("sb3", "updates", "dqn", seed, WINDOW)["rate"],
        "RLlib": side("rllib", "updates", seed, WINDOW)["rate"],
        "Ray": rate_on_ray(SAME_WORK["dqn"], seed),
        "in memory": side("ours_cores", "updates_in_memory", SAME_WORK["dqn"], WINDOW / 2)["rate"],
    }


def sac_updates(seed):
    return {
        "SB3": side("sb3", "updates", "sac", seed, WINDOW)["rate"],
        "Ray": rate_on_ray(SAME_WORK["sac"], seed),
    }


def ppo_steps(seed):
    """RLlib's figure is the steps that it collects, whether or not its learner keeps up with them."""
    return {
        "SB3": side("sb3", "ppo_steps", seed, WINDOW)["rate"],
        "RLlib": side("rllib", "ppo_steps", seed, WINDOW)["rate"],
        "Ray": rate_on_ray(["env.id=CartPole-v1", "algo.name=ppo"], seed, "learner_steps_trained"),
    }


def _labelled(found):
    return {f"{label}, {name}": value for label, one in found.items() for name, value in one.items()}


def worker(seed):
    """Steps per second."""
    return _labelled(
        {
            label: side("ours_cores", "worker", one, [*words, f"seed={seed}"], 1.5)
            for label, (one, *words) in WORKERS.items()
        }
    )


def shard(seed):
    """Steps per second."""
    return _labelled({kind: side("ours_ray", "shard", kind, 3) for kind in ("Atari", "vectors")})


def scale(seed):
    return side("ours_ray", "scale", [2, 4, 8, 16, 32], WINDOW)


def metrics(seed):
    """Microseconds an update, by the episodes' length."""
    return _labelled(
        {length: side("ours_cores", "metrics_cost", length, seed, 3) for length in (100, 100_000)}
    )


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
    **{
        preset: (partial(solve, preset), seeds, [("Ray", "SB3"), ("local", "SB3")])
        for preset, seeds in (("cartpole", 5), ("cartpole-ppo", 5), ("pendulum", 3))
    },
    "ppo-steps": (ppo_steps, 3, [("Ray", "SB3"), ("Ray", "RLlib")]),
    "worker": (worker, 3, [(f"{label}, worker", f"{label}, bare") for label in WORKERS]),
    "shard": (shard, 3, [("Atari, copied", "Atari, served")]),
    "scale": (scale, 1, []),
    "metrics": (metrics, 3, [(f"{length}, metrics", f"{length}, training") for length in (100, 100_000)]),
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
            print(f"  {key:<28}{median(values):>14,.1f}  ({min(values):,.1f} to {max(values):,.1f})")
        for ours, theirs in ratios:
            print(f"  {ours} / {theirs} = {median(figures[ours]) / median(figures[theirs]):.3g}", flush=True)


if __name__ == "__main__":
    main()
