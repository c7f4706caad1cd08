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
from harness import OUT, learner_megabytes, side, train

WINDOW = 6  # Seconds over which a rate of updates is taken.
SETTLING = 7  # Seconds after the first step that come before it, in which the learner compiles.
PEERS = {"SB3": "stable_baselines3", "SBX": "sbx"}
CUT_OFF = 30  # Seconds after which a peer that has not solved its task is stopped.
SAME_WORK = {
    "dqn": [
        "env.id=CartPole-v1",
        "algo.name=dqn",
        "algo.hidden=[256,256]",
        "algo.layer_norm=false",
        "algo.normalize_obs=false",
        "learner.batch_size=64",
        "replay.samples_per_insert=32",
        "replay.prioritized=true",
    ],
    "sac": [
        "env.id=Pendulum-v1",
        "algo.name=sac",
        "algo.hidden=[256,256]",
        "algo.layer_norm=false",
        "algo.normalize_obs=false",
        "learner.batch_size=256",
        "replay.samples_per_insert=256",
    ],
}
OVER_RELEASE = {
    "default DQN": ["env.id=LunarLander-v3", "algo.name=dqn"],
    "SAC 64x64": ["env.id=Pendulum-v1", "algo.name=sac", "algo.hidden=[64,64]"],
    "minatar": ["minatar"],
}
PONG = ["pong", "replay.warmup=2000", "replay.capacity=20000", "stop.eval_return=null"]
COMPILED = {
    "cartpole": ("cartpole", "replay.shards=1"),
    "DQN": (None, "env.id=LunarLander-v3", "algo.name=dqn"),
    "DQN 256x256": (None, *SAME_WORK["dqn"]),
    "SAC 64x64": (None, *OVER_RELEASE["SAC 64x64"]),
    "SAC": (None, "env.id=Pendulum-v1", "algo.name=sac"),
    "PPO": (None, "env.id=CartPole-v1", "algo.name=ppo"),
    "R2D2": ("cartpole-memory",),
    "minatar": ("minatar",),
}
WORKERS = {
    "CartPole": (None, "env.id=CartPole-v1", "algo.name=dqn"),
    "CartPole x256": (None, "env.id=CartPole-v1", "algo.name=dqn", "actors.envs=256"),
    "HalfCheetah": ("halfcheetah",),
    "Pong": ("pong",),
}


def solve(preset, seed):
    """Seconds from the process's start to the first evaluation at the target; inf if none is."""
    config = apex.load_config(preset)
    target = config.stop.eval_return
    task = (config.algo.name, seed, target, config.eval.every_steps, config.eval.episodes, CUT_OFF)
    figures = {name: side("sb3", "solve", library, *task)["solved_at"] for name, library in PEERS.items()}
    for name, flags in (("Ray", []), ("local", ["--local"])):
        for label, release in ((name, False), (f"release, {name}", True)):
            reports, _ = train(preset, f"seed={seed}", *flags, release=release)
            solved = (report["time"] for report in reports if report.get("eval_return", -math.inf) >= target)
            figures[label] = next(solved, math.inf)
    return figures


def rate_on_ray(words, seed, counter="updates", release=False, window=WINDOW):
    start = 2 if release else SETTLING
    stop = ["stop.env_steps=1e9", f"stop.seconds={start + window}"]
    reports, _ = train(*words, f"seed={seed}", *stop, "eval.episodes=0", release=release)
    first, *_, last = (report for report in reports if start <= report["train_seconds"] <= start + window)
    return (last[counter] - first[counter]) / (last["train_seconds"] - first["train_seconds"])


def peers_updates(algorithm, seed):
    return {
        name: side("sb3", "updates", library, algorithm, seed, WINDOW)["rate"]
        for name, library in PEERS.items()
    }


def dqn_updates(seed):
    return peers_updates("dqn", seed) | {
        "Ray": rate_on_ray(SAME_WORK["dqn"], seed),
        "Ray, long calls": rate_on_ray([*SAME_WORK["dqn"], "learner.prefetch=256"], seed),
        "RLlib": side("rllib", "updates", seed, WINDOW)["rate"],
    }


def sac_updates(seed):
    return peers_updates("sac", seed) | {"Ray": rate_on_ray(SAME_WORK["sac"], seed)}


def over_release(seed):
    """Updates per second."""
    return {
        f"{label}, {name}": rate_on_ray(words, seed, release=name == "release")
        for label, words in OVER_RELEASE.items()
        for name in ("now", "release")
    }


def pong(seed):
    """Updates per second. They are slow, so the window is longer."""
    return {
        name: rate_on_ray(PONG, seed, release=name == "release", window=4 * WINDOW)
        for name in ("now", "release")
    }


def learner_memory(seed):
    words = ["env.id=Pendulum-v1", "algo.name=sac", f"seed={seed}", "stop.seconds=8"]
    return {"now": learner_megabytes(*words), "release": learner_megabytes(*words, release=True)}


def compiling(seed):
    """The learner alone: microseconds an update, and seconds to compile; as measured, and by the rule."""
    return _labelled(
        {
            label: side("ours_cores", "compiling", preset, [*words, f"seed={seed}"], 1)
            for label, (preset, *words) in COMPILED.items()
        }
    )


def ppo_steps(seed):
    """RLlib's figure is the steps that it collects, whether or not its learner keeps up with them."""
    return {
        "SB3": side("sb3", "ppo_steps", seed, WINDOW)["rate"],
        "RLlib": side("rllib", "ppo_steps", seed, WINDOW)["rate"],
        "Ray": rate_on_ray(["env.id=CartPole-v1", "algo.name=ppo"], seed, "learner_steps_trained"),
    }


def _labelled(found):
    return {f"{label}, {name}": value for label, figures in found.items() for name, value in figures.items()}


def worker(seed):
    """Steps per second."""
    return _labelled(
        {
            label: side("ours_cores", "worker", preset, [*words, f"seed={seed}"], 1.5)
            for label, (preset, *words) in WORKERS.items()
        }
    )


def shard(seed):
    """Steps per second."""
    return side("ours_ray", "shard", 4096, 3)


def scale(seed):
    return side("ours_ray", "scale", [2, 16, 64], 20)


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
        preset: (partial(solve, preset), seeds, [(ours, peer) for ours in ("Ray", "local") for peer in PEERS])
        for preset, seeds in (("cartpole", 5), ("cartpole-ppo", 5), ("pendulum", 5))
    },
    "ppo-steps": (ppo_steps, 3, [("Ray", "SB3"), ("Ray", "RLlib")]),
    "worker": (worker, 3, [(f"{label}, worker", f"{label}, bare") for label in WORKERS]),
    "pool": (partial(side, "ours_cores", "pool"), 3, [("pool", "plain")]),
    "shard": (shard, 3, []),
    "scale": (scale, 1, []),
    "metrics": (metrics, 3, [(f"{length}, metrics", f"{length}, training") for length in (100, 100_000)]),
    "hooks": (partial(side, "ours_cores", "hooks_cost"), 3, [("hooks", "run")]),
    "dqn-updates": (
        dqn_updates,
        3,
        [*(("Ray", peer) for peer in (*PEERS, "RLlib")), ("Ray, long calls", "SBX")],
    ),
    "sac-updates": (sac_updates, 3, [("Ray", "SBX"), ("Ray", "SB3")]),
    "over-release": (over_release, 3, [(f"{label}, now", f"{label}, release") for label in OVER_RELEASE]),
    "pong": (pong, 3, [("now", "release")]),
    "learner-memory": (learner_memory, 1, []),
    "compiling": (compiling, 1, []),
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
            below = median(figures[theirs]) or math.nan  # Nothing ended within the window.
            print(f"  {ours} / {theirs} = {median(figures[ours]) / below:.3g}", flush=True)


if __name__ == "__main__":
    main()
