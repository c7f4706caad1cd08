"""Which replay priority suits SAC? Trains every mode on every task, then tabulates and plots.

    python benchmarks/sac_study.py [--report] [--share I N]

Finished runs are kept in out/sac-study, so the study can be stopped and started again.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import apex
import study
from apex.folder.run_folder import ask_for_workers, read_summary
from harness import OUT

MODES = ["uniform", "td", "lap", "corrected", "la3p"]
# The settings of the `pendulum` preset were chosen under uniform replay.
_PENDULUM = {"preset": "pendulum", "env": "Pendulum-v1", "modes": MODES, "algo": {}, "ratio": 64}
_PENDULUM |= {"steps": 7000, "every": 500, "episodes": 16}
_MUJOCO = {"preset": None, "modes": ["uniform", "td", "la3p"], "algo": {"hidden": [128, 128]}, "ratio": 32}
_MUJOCO |= {"steps": 100_000, "every": 10_000, "episodes": 4}
TASKS = {
    "Hopper": _MUJOCO | {"env": "Hopper-v5"},
    "HalfCheetah": _MUJOCO | {"env": "HalfCheetah-v5"},
    "Pendulum": _PENDULUM,
    "Pendulum, 1 to 8 to 2 workers": _PENDULUM | {"workers": {2000: 8, 4000: 2}},
}
SEEDS = range(5)
METRICS = ["replay_effective_sample_share", "learner_sampled_entropy", "actors_entropy"]


def path(seed, task, mode):
    return OUT / "sac-study" / f"{task.replace(',', '').replace(' ', '-')}-{mode}-{seed}.json"


def train(seed, task, mode):
    plan = TASKS[task]
    # LA3P's critics and actor each see two thirds of a batch. This gives them as much as the others.
    size = 1.5 if mode == "la3p" else 1
    settings = {
        "seed": seed,
        "env.id": plan["env"],
        "algo": {"name": "sac"} | plan["algo"],
        "learner.batch_size": int(128 * size),
        "learner.prefetch": 16,
        "replay.samples_per_insert": plan["ratio"] * size,
        "eval": {"every_steps": plan["every"], "episodes": plan["episodes"]},
        "stop": {"env_steps": plan["steps"], "eval_return": None},
        "metrics.every_seconds": 0.2,
    } | ({"replay.prioritized": False} if mode == "uniform" else {"algo.priority": mode})
    with tempfile.TemporaryDirectory() as run, ThreadPoolExecutor(1) as beside:
        scaling = beside.submit(scale, Path(run), plan.get("workers", {}))
        apex.train(plan["preset"], settings, out=run, local=True, quiet=True)
        scaling.result()
        return study.outcome(run, METRICS)


def scale(run, workers):
    """Do as `apex scale` does, once the run has passed each count of steps."""
    for steps, count in workers.items():
        for _ in range(6000):
            with suppress(apex.ConfigError):  # It has not started yet.
                if read_summary(run)["env_steps"] >= steps:
                    break
            time.sleep(0.1)
        ask_for_workers(run, count)


def report():
    """Only seeds that every mode has finished count."""
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    for axes, (task, plan) in zip(figure.subplots(2, 2).flat, TASKS.items(), strict=True):
        seeds = [seed for seed in SEEDS if all(path(seed, task, mode).exists() for mode in plan["modes"])]
        if len(seeds) < 2:
            continue
        grid = np.arange(max(plan["every"], 1500), plan["steps"] + 1, plan["every"])
        print(f"\n**{task}**\n")
        print("| mode | over training | at the end | against uniform | sample share | entropy |")
        print("|---|---|---|---|---|---|")
        means = {}
        for mode in plan["modes"]:
            runs, curves = study.read([path(seed, task, mode) for seed in seeds], grid)
            means[mode] = curves.mean(axis=1)
            gain = means[mode] - means["uniform"]
            versus = f"{gain.mean():+.0f} ± {gain.std(ddof=1) / len(seeds) ** 0.5:.0f}" if gain.any() else ""
            share, sampled, added = (np.mean([run[name] for run in runs]) for name in METRICS)
            cells = f"{study.spreads(curves)} | {versus} | {share:.2f} | {sampled:.2f} / {added:.2f}"
            print(f"| `{mode}` | {cells} |")
            study.draw(axes, grid, curves, mode, f"{task}, {len(seeds)} seeds", f"C{MODES.index(mode)}")
    study.save(figure, "sac-study")


if __name__ == "__main__":
    jobs = [(seed, task, mode) for seed in SEEDS for task, plan in TASKS.items() for mode in plan["modes"]]
    study.main(__doc__, jobs, path, train, report)
