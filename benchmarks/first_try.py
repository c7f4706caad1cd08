"""What do `mdqn` and `xqc` learn on their defaults, with no preset? Trains each, then tabulates.

    python benchmarks/first_try.py [--report] [--share I N]

Finished runs are kept in out/first-try, so this can be stopped and started again. The defaults were tuned
on seeds from 100.
"""

import json
import math

import matplotlib.pyplot as plt
import numpy as np

import study
from harness import OUT

# Each task's algorithm, steps and aim.
TASKS = {
    "LunarLander-v3": ("mdqn", 100_000, 200),
    "Acrobot-v1": ("mdqn", 100_000, -72),
    "Taxi-v4": ("mdqn", 200_000, 7.5),
    "Hopper-v5": ("xqc", 100_000, 2800),
    "MountainCarContinuous-v0": ("xqc", 100_000, 90),
    "HalfCheetah-v5": ("xqc", 100_000, 7000),
    "Walker2d-v5": ("xqc", 100_000, 3000),
    "Ant-v5": ("xqc", 100_000, 2000),
}
SEEDS = range(3)
EPISODES = {"mdqn": 200, "xqc": 20}


def path(env, seed):
    return OUT / "first-try" / f"{env}-{seed}.json"


def train(env, seed):
    algorithm, steps, _ = TASKS[env]
    settings = {"env.id": env, "algo.name": algorithm, "stop.env_steps": steps, "seed": seed}
    return study.train_and_score(settings | {"eval.every_steps": steps // 10}, EPISODES[algorithm])


def report():
    print("| `env.id` | Algorithm | Steps | Last agent, by seed | Mean | Aim |\n|---|---|---|---|---|---|")
    finished = {env: [path(env, seed) for seed in SEEDS if path(env, seed).exists()] for env in TASKS}
    finished = {env: paths for env, paths in finished.items() if paths}
    figure = plt.figure(figsize=(12, 5.5), layout="constrained")
    for place, (env, paths) in enumerate(finished.items(), 1):
        algorithm, steps, aim = TASKS[env]
        runs = [json.loads(file.read_text()) for file in paths]
        scores = [run["last"] for run in runs]
        by_seed = ", ".join(f"{score:,.1f}" for score in scores)
        print(f"| {env} | `{algorithm}` | {steps:,} | {by_seed} | {np.mean(scores):,.1f} | {aim:,} |")
        axes = figure.add_subplot(2, math.ceil(len(finished) / 2), place)
        axes.set(title=env, xlabel="thousands of steps", ylabel="greedy return")
        for run in runs:
            axes.plot(np.array(run["steps"]) / 1000, run["returns"])
        axes.axhline(aim, color="gray", linestyle=":")
    figure.savefig(OUT / "first-try.png", dpi=90)


if __name__ == "__main__":
    study.main(__doc__, [(env, seed) for seed in SEEDS for env in TASKS], path, train, report)
