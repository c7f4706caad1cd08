"""Which replay priority suits SAC? Trains every mode on every task, then tabulates and plots.

    python benchmarks/sac_study.py [--report] [--share I N]

Finished runs are kept in out/sac-study, so the study can be stopped and started again.
"""

import argparse
import json
import tempfile

import numpy as np
from matplotlib.figure import Figure

import apex
from harness import OUT

FOLDER = OUT / "sac-study"
MODES = ["uniform", "td", "lap", "corrected", "la3p"]
# Each task starts from the `pendulum` preset, whose settings were chosen under uniform replay.
TASKS = {
    "Pendulum-v1": {"seeds": 5, "steps": 7000, "every": 500, "episodes": 16, "ratio": 64},
    "HalfCheetah-v5": {"seeds": 3, "steps": 40_000, "every": 5000, "episodes": 4, "ratio": 32},
}
METRICS = ["learner_effective_sample_share", "learner_sampled_entropy", "actors_entropy"]


def path(task, mode, seed):
    return FOLDER / f"{task}-{mode}-{seed}.json"


def train(task, mode, seed):
    plan = TASKS[task]
    # LA3P's critics and actor each see two thirds of a batch. This gives them as much as the others.
    size = 1.5 if mode == "la3p" else 1
    settings = {
        "seed": seed,
        "env.id": task,
        "learner.batch_size": int(128 * size),
        "learner.prefetch": 16,
        "replay.samples_per_insert": plan["ratio"] * size,
        "eval": {"every_steps": plan["every"], "episodes": plan["episodes"]},
        "stop": {"env_steps": plan["steps"], "eval_return": None},
    } | ({"replay.prioritized": False} if mode == "uniform" else {"algo.priority": mode})
    with tempfile.TemporaryDirectory() as run:
        result = apex.train("pendulum", settings, out=run, local=True, quiet=True)
        reports = [json.loads(line) for line in (result.out / "metrics.jsonl").read_text().splitlines()]
    curve = {report["eval_env_steps"]: report["eval_return"] for report in reports if "eval_return" in report}
    late = reports[len(reports) // 2 :]
    found = {name: np.mean([report.get(name, 1) for report in late]) for name in METRICS}
    partial = path(task, mode, seed).with_suffix(".partial")
    partial.write_text(
        json.dumps(found | {"steps": list(curve), "returns": list(curve.values()), "seconds": result.seconds})
    )
    partial.replace(path(task, mode, seed))


def report():
    """Only seeds that every mode has finished count."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (task, plan) in zip(figure.subplots(1, len(TASKS)), TASKS.items(), strict=True):
        seeds = [
            seed for seed in range(plan["seeds"]) if all(path(task, mode, seed).exists() for mode in MODES)
        ]
        if len(seeds) < 2:
            continue
        grid = np.arange(
            1000 + plan["every"] if plan["every"] < 1000 else plan["every"], plan["steps"] + 1, plan["every"]
        )
        print(f"\n{task}, {len(seeds)} seeds\n")
        print("| mode | over training | at the end | against uniform | sample share | entropy |")
        print("|---|---|---|---|---|---|")
        means = {}
        for mode in MODES:
            runs = [json.loads(path(task, mode, seed).read_text()) for seed in seeds]
            curves = np.array([np.interp(grid, run["steps"], run["returns"]) for run in runs])
            means[mode] = curves.mean(axis=1)
            gain = means[mode] - means["uniform"]
            versus = (
                ""
                if mode == "uniform"
                else f"{gain.mean():+.0f} ± {gain.std(ddof=1) / len(seeds) ** 0.5:.0f}"
            )
            spreads = " | ".join(
                f"{one.mean():.0f} ± {one.std(ddof=1):.0f}" for one in (means[mode], curves[:, -1])
            )
            share, sampled, added = (np.mean([run[name] for run in runs]) for name in METRICS)
            print(f"| `{mode}` | {spreads} | {versus} | {share:.2f} | {sampled:.2f} / {added:.2f} |")
            middle, spread = curves.mean(axis=0), curves.std(axis=0, ddof=1)
            axes.plot(grid, middle, label=mode)
            axes.fill_between(grid, middle - spread, middle + spread, alpha=0.12)
        axes.set(
            title=f"{task}, {len(seeds)} seeds",
            xlabel="environment steps",
            ylabel="greedy return, mean ± deviation",
        )
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(OUT / "sac-study.png", dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--report", action="store_true", help="only report what has finished")
    parser.add_argument(
        "--share", nargs=2, type=int, default=(0, 1), metavar=("I", "N"), help="be process I of N, from 0"
    )
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    jobs = [
        (task, mode, seed) for task, plan in TASKS.items() for seed in range(plan["seeds"]) for mode in MODES
    ]
    jobs.sort(key=lambda job: job[2] / TASKS[job[0]]["seeds"])  # The tasks advance together.
    for job in [] if options.report else jobs[options.share[0] :: options.share[1]]:
        if not path(*job).exists():
            print(*job, flush=True)
            train(*job)
    report()


if __name__ == "__main__":
    main()
