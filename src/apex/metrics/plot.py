"""Draws the learning curves of runs."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from apex.folder.report_file import history
from apex_plumbing.sections import ConfigError


def plot(runs: Sequence[Path], out: Path) -> None:
    """Returns against steps and against time: evaluations bold, training episodes faint."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    by_steps, by_time = figure.subplots(1, 2, sharey=True)
    handles = []
    for index, run in enumerate(runs):
        reports = history(run, ("episode_return", "eval_env_steps", "eval_return"))
        colour = f"C{index % 10}"
        training = [report for report in reports if "episode_return" in report]
        # Later reports repeat an evaluation until the next one; the first has its time.
        evaluations = {
            (report["eval_env_steps"], report["eval_return"]): report
            for report in reversed(reports)
            if "eval_return" in report
        }
        ordered = sorted(evaluations.values(), key=lambda report: report["train_seconds"])
        for axes, x, eval_x in (
            (by_steps, "env_steps", "eval_env_steps"),
            (by_time, "train_seconds", "train_seconds"),
        ):
            axes.plot(
                [report[x] for report in training],
                [report["episode_return"] for report in training],
                color=colour,
                alpha=0.35,
                linestyle="--",
            )
            axes.plot(
                [report[eval_x] for report in ordered],
                [report["eval_return"] for report in ordered],
                color=colour,
                marker="o",
                markersize=3,
            )
        handles.append(Line2D([], [], color=colour))
    by_steps.set(xlabel="environment steps", ylabel="mean return")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set(xlabel="seconds since the first step")
    for axes in (by_steps, by_time):
        axes.grid(alpha=0.3)
        axes.set_xlim(left=0)
    handles += [
        Line2D([], [], color="grey", marker="o", markersize=3),
        Line2D([], [], color="grey", alpha=0.5, linestyle="--"),
    ]
    names = [run.resolve().name for run in runs]
    labels = names if len(set(names)) == len(names) else [str(run) for run in runs]
    legend = figure.legend(
        handles, [*labels, "greedy evaluation", "training episodes"], loc="outside right upper"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(out, dpi=120)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot write {out}: {error}") from None
