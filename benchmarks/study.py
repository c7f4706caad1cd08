"""What the studies share: resumable runs, and their curves."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np

import apex
from apex.folder.report_file import history
from harness import OUT


def train(preset, settings, metrics):
    """A run's evaluations, and the means of some metrics over its second half.

    A run whose loss stops being finite has `diverged`, and keeps its last evaluation to the end.
    """
    with tempfile.TemporaryDirectory() as run:
        try:
            diverged = not apex.train(preset, settings, out=run, local=True, quiet=True)
        except apex.RunError as error:
            if not (diverged := isinstance(error.__cause__, FloatingPointError)):
                raise
        return outcome(run, metrics) | {"diverged": diverged}


def train_and_score(settings, episodes, metrics=(), local=True):
    """A run's outcome, and as `last` its last agent's mean on new episodes."""
    with tempfile.TemporaryDirectory() as run:
        apex.train(None, settings, out=run, local=local, quiet=True)
        last = apex.evaluate(run, which="latest", episodes=episodes, seed=10**6)
        return outcome(run, metrics) | {"last": last["return_mean"]}


def outcome(run, metrics):
    reports = history(Path(run), ["eval_env_steps", "eval_return", *metrics])
    curve = {report["eval_env_steps"]: report["eval_return"] for report in reports if "eval_return" in report}
    late = reports[len(reports) // 2 :]
    found = {name: np.mean([report.get(name, 1) for report in late]) for name in metrics}
    return found | {
        "steps": list(curve),
        "returns": list(curve.values()),
        "seconds": reports[-1]["train_seconds"],
    }


def read(paths, grid):
    """The runs, and their returns [run, grid]."""
    runs = [json.loads(path.read_text()) for path in paths]
    return runs, np.array([np.interp(grid, run["steps"], run["returns"]) for run in runs])


def spreads(curves):
    """Two table cells: the mean over training and the last return, each with its deviation over seeds."""
    return " | ".join(
        f"{scores.mean():.0f} ± {scores.std(ddof=1):.0f}" for scores in (curves.mean(axis=1), curves[:, -1])
    )


def draw(axes, grid, curves, label, title, color=None):
    middle, spread = curves.mean(axis=0), curves.std(axis=0, ddof=1)
    [line] = axes.plot(grid, middle, label=label, color=color)
    axes.fill_between(grid, middle - spread, middle + spread, alpha=0.12, color=line.get_color())
    axes.set(title=title, xlabel="environment steps", ylabel="greedy return, mean ± deviation")
    axes.grid(alpha=0.3)


def save(figure, name):
    legends = [axes.get_legend_handles_labels() for axes in figure.axes]
    fullest = max(legends, key=lambda legend: len(legend[0]))
    figure.legend(*fullest, loc="outside lower center", ncols=6)
    figure.savefig(OUT / f"{name}.png", dpi=90)


def main(description, jobs, path, train, report):
    """Run `train(*job)` for each job whose `path(*job)` is missing, then report."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--report", action="store_true", help="only report what has finished")
    parser.add_argument(
        "--share", nargs=2, type=int, default=(0, 1), metavar=("I", "N"), help="be process I of N, from 0"
    )
    options = parser.parse_args()
    for job in [] if options.report else jobs[options.share[0] :: options.share[1]]:
        if not path(*job).exists():
            print(*job, flush=True)
            path(*job).parent.mkdir(parents=True, exist_ok=True)
            partial = path(*job).with_suffix(".partial")
            partial.write_text(json.dumps(train(*job)))
            partial.replace(path(*job))
    report()
