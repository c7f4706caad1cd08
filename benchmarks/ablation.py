"""What do the defaults of `mdqn` and `xqc` add? Changes one at a time, on one task for each.

    python benchmarks/ablation.py [--report] [--share I N]

Finished runs are kept in out/ablation, so this can be stopped and started again.
"""

import re

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

import study
from harness import OUT

EVERY = 10_000
# Each task's steps, its seeds, the episodes that score its last agent, and its variants.
TASKS = {
    "LunarLander-v3": (
        100_000,
        range(5),
        200,
        {
            "mdqn": {},
            "no Munchausen term": {"algo.munchausen": 0},
            "DQN's exploration": {"algo.epsilon": 0.4},
            "a constant learning rate": {"algo.lr_schedule": "constant"},
            "DQN's pace": {"replay.samples_per_insert": 16, "algo.lr": 1e-3, "algo.target_every": 32},
            "dqn": {"algo.name": "dqn"},
        },
    ),
    "HalfCheetah-v5": (
        50_000,
        range(3),
        20,
        {
            "xqc": {},
            "a squared loss": {"algo.name": "xqc_parts:SquaredLoss"},
            "layer norm": {"algo.name": "xqc_parts:LayerNorm"},
            "no weight norm": {"algo.name": "xqc_parts:NoWeightNorm"},
            "sac of the same size": {"algo.name": "sac", "algo.hidden": [128, 128]},
        },
    ),
}


def path(env, variant, seed):
    name = re.sub(r"\W", "-", variant)
    return OUT / "ablation" / f"{env}-{name}-{seed}.json"


def train(env, variant, seed):
    steps, _, episodes, variants = TASKS[env]
    settings = {"env.id": env, "stop.env_steps": steps, "eval.every_steps": EVERY, "seed": seed}
    return study.train_and_score(settings | variants[variant], episodes)


def mean_and_error(scores):
    return f"{np.mean(scores):,.0f} ± {np.std(scores, ddof=1) / len(scores) ** 0.5:,.0f}"


def report():
    print("| Task | Variant | Seeds | Over training | Last agent | Lowest | Seconds |\n" + "|---" * 7 + "|")
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (env, (steps, seeds, _, variants)) in zip(figure.subplots(1, 2), TASKS.items(), strict=True):
        grid = np.arange(EVERY, steps + 1, EVERY)
        for variant in variants:
            paths = [path(env, variant, seed) for seed in seeds if path(env, variant, seed).exists()]
            if len(paths) < 2:
                continue
            runs, curves = study.read(paths, grid)
            last = [run["last"] for run in runs]
            cells = f"{mean_and_error(curves.mean(axis=1))} | {mean_and_error(last)} | {min(last):,.0f}"
            seconds = np.median([run["seconds"] for run in runs])
            print(f"| {env} | {variant} | {len(runs)} | {cells} | {seconds:.0f} |")
            axes.plot(grid, curves.mean(axis=0), label=variant, linewidth=1 if variants[variant] else 3)
        axes.set(title=env, xlabel="environment steps", ylabel="greedy return, mean over seeds")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.legend()
    figure.savefig(OUT / "ablation.png", dpi=90)


if __name__ == "__main__":
    jobs = [
        (env, variant, seed)
        for env, (_, seeds, _, variants) in TASKS.items()
        for seed in seeds
        for variant in variants
    ]
    study.main(__doc__, jobs, path, train, report)
