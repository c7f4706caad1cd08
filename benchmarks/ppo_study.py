"""What do V-trace's caps do for PPO under lag? Trains every variant, then tabulates and plots.

    python benchmarks/ppo_study.py [--report] [--share I N]

Finished runs are kept in out/ppo-study, so the study can be stopped and started again.
"""

import itertools

import numpy as np
import torch
from matplotlib.figure import Figure

import study
from harness import OUT
from learner.algorithms.ppo import PPO


class Uncorrected(PPO):
    """Takes the steps as if the learner's own policy had chosen them."""

    def ratio(self, log_prob, batch):
        return torch.ones_like(log_prob)


class Twice(PPO):
    """The advantage holds the ratio, and the surrogate is on pi / mu, which holds it again."""

    def targets(self, batch, rows):
        targets, metrics = super().targets(batch, rows)
        bound = 1 + self.settings.clip * targets.advantage.sign()
        return targets._replace(log_prob=batch.notes["log_prob"], bound=bound), metrics


class Unanchored(PPO):
    """Clips pi / pi0 alone, however far pi0 has come from the policy that acted."""

    def bound(self, advantage, ratio):
        return super().bound(advantage, torch.ones_like(ratio))


VARIANTS = {
    **{f"caps {cap:,}": {"algo.rho_clip": cap, "algo.c_clip": cap} for cap in (1, 2, 10_000)},
    "no correction": {"algo.name": "ppo_study:Uncorrected"},
    "ratio twice": {"algo.name": "ppo_study:Twice", "algo.rho_clip": 1, "algo.c_clip": 1},
    "no clip at the actor": {"algo.name": "ppo_study:Unanchored", "algo.rho_clip": 1, "algo.c_clip": 1},
}
SHARED = {"algo.name": "ppo", "algo.lr": 2e-3, "algo.epochs": 8, "algo.gae_lambda": 0.9, "actors.count": 4}
TASKS = {
    "CartPole-v1": {"algo.gamma": 0.98, "learner.batch_size": 512, "stop.env_steps": 40_000},
    "Pendulum-v1": {"algo.gamma": 0.95, "learner.batch_size": 1024, "stop.env_steps": 80_000},
}
LAGS, SEEDS, EVALUATIONS = (1, 12), range(5), 10
METRICS = ["replay_sample_lag", "learner_capped_share"]


def path(seed, task, lag, variant):
    return OUT / "ppo-study" / f"{task}-{lag}-{variant.replace(' ', '-')}-{seed}.json"


def train(seed, task, lag, variant):
    settings = SHARED | TASKS[task] | VARIANTS[variant] | {"seed": seed, "env.id": task, "algo.max_lag": lag}
    return study.train(
        None, settings | {"eval.every_steps": settings["stop.env_steps"] // EVALUATIONS}, METRICS
    )


def report():
    """Only seeds that every variant has finished count."""
    figure = Figure(figsize=(11, 7), layout="constrained")
    panels = figure.subplots(len(TASKS), len(LAGS), sharey="row").flat
    for axes, (task, lag) in zip(panels, itertools.product(TASKS, LAGS), strict=True):
        seeds = [seed for seed in SEEDS if all(path(seed, task, lag, name).exists() for name in VARIANTS)]
        if len(seeds) < 2:
            continue
        print(f"\n{task}, max_lag {lag}, {len(seeds)} seeds\n")
        print("| variant | over training | at the end | lag | capped | diverged |\n|---|---|---|---|---|---|")
        grid = np.linspace(0, TASKS[task]["stop.env_steps"], EVALUATIONS + 1)[2:]
        for variant in VARIANTS:
            runs, curves = study.read([path(seed, task, lag, variant) for seed in seeds], grid)
            measured, capped = (np.mean([run[name] for run in runs]) for name in METRICS)
            diverged = sum(run["diverged"] for run in runs)
            print(f"| {variant} | {study.spreads(curves)} | {measured:.1f} | {capped:.0%} | {diverged} |")
            study.draw(axes, grid, curves, variant, f"{task}, max_lag {lag}, {len(seeds)} seeds")
    study.save(figure, "ppo-study")


if __name__ == "__main__":
    study.main(__doc__, list(itertools.product(SEEDS, TASKS, LAGS, VARIANTS)), path, train, report)
