"""Does a run learn less on Ray, where the workers act on older weights? LunarLander, in both modes.

    python benchmarks/lag_study.py [--report] [--share I N]

Finished runs are kept in out/lag-study, so this can be stopped and started again.
"""

import json

import numpy as np

import study
from harness import OUT

SETTINGS = {"env.id": "LunarLander-v3", "stop.env_steps": 100_000, "eval.every_steps": 10_000}
MODES = ("ray", "local")
SEEDS = range(10)
EPISODES = 200
AIM = 200


def path(mode, seed):
    return OUT / "lag-study" / f"{mode}-{seed}.json"


def train(mode, seed):
    settings = SETTINGS | {"seed": seed}
    return study.train_and_score(settings, EPISODES, ["actors_policy_lag"], local=mode == "local")


def report():
    print(f"| Mode | Policy lag | Last agent, by seed | Mean | Seeds at {AIM} |\n|---|---|---|---|---|")
    for mode in MODES:
        runs = [json.loads(path(mode, seed).read_text()) for seed in SEEDS if path(mode, seed).exists()]
        if len(runs) < 2:
            continue
        scores = np.array([run["last"] for run in runs])
        lag = np.mean([run["actors_policy_lag"] for run in runs])
        by_seed = ", ".join(f"{score:.0f}" for score in scores)
        mean = f"{scores.mean():.0f} ± {scores.std(ddof=1) / len(runs) ** 0.5:.0f}"
        print(f"| {mode} | {lag:.0f} | {by_seed} | {mean} | {sum(scores >= AIM)} of {len(runs)} |")


if __name__ == "__main__":
    study.main(__doc__, [(mode, seed) for mode in MODES for seed in SEEDS], path, train, report)
