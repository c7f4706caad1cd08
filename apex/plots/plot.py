"""Draws the learning curves of runs. The seeds of one config make one curve, with a band."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from apex.folder.files import replacing
from apex.folder.report_file import Report, history, newest_report
from apex.metrics.definitions import EPISODE_INFO, EVAL_INFO
from apex.plots.bootstrap import mean_and_interval
from apex.plots.groups import Group, find_runs, group_runs, label
from apex.reporting.fields import is_offline
from apex_plumbing.printable import printable
from apex_plumbing.sections import ConfigError

MOST_INFO_ROWS = 16
_POINTS = 200  # The most points in a curve over several seeds.
_LABEL_WIDTH = 40
_MARKERS = "os^Dv"  # These tell curves apart once the ten colours are used up.
_BAND_ALPHA = 0.18

Curve = tuple[list[float], list[float]]


def plot(runs: Sequence[Path], out: Path) -> None:
    """Draw evaluations bold and training episodes faint, against steps and against time.

    The first row has the return, and each further one a value from `info`.
    """
    found = find_runs(runs)
    groups = group_runs(found)
    rows = {"return": "mean return"} | {f"info_{name}": name for name in _info_names(found)}
    figure = Figure(figsize=(11, 1.6 + 2.6 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), 2, sharex="col", sharey="row", squeeze=False)
    by_updates = all(is_offline(newest_report(run) or {}) for run in found)
    steps = "updates" if by_updates else "env_steps"
    keys = ["updates", "eval_updates", "eval_env_steps"]
    keys += [f"{side}_{row}" for side in ("episode", "eval") for row in rows]
    handles: list[Artist] = []
    for index, group in enumerate(groups):
        colour = f"C{index % 10}"
        marker = _MARKERS[index // 10 % len(_MARKERS)]
        training = [history(run, keys) for run in group.runs]
        evaluations = list(map(_evaluations, training))
        for row, (by_steps, by_time) in zip(rows, panels, strict=True):
            for axes, x, eval_x in (
                (by_steps, steps, f"eval_{steps}"),
                (by_time, "train_seconds", "train_seconds"),
            ):
                _draw_training(axes, _curves(training, x, f"episode_{row}"), colour)
                _draw_evaluations(axes, _curves(evaluations, eval_x, f"eval_{row}"), colour, marker)
        handles.append(Line2D([], [], color=colour, marker=marker, markersize=3))
    for name, (by_steps, _) in zip(rows.values(), panels, strict=True):
        by_steps.set_ylabel(name, parse_math=False)
    by_steps, by_time = panels[-1]
    by_steps.set(xlabel="updates" if by_updates else "environment steps")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set(xlabel="seconds since the first step")
    for axes in panels.flat:
        axes.grid(alpha=0.3)
        axes.set_xlim(left=0)
    _add_legend(figure, groups, handles)
    try:
        with replacing(out) as partial:
            figure.savefig(partial, dpi=120, bbox_inches="tight")  # A long legend makes the picture taller.
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot write {out}: {error}") from None


def _info_names(runs: Sequence[Path]) -> list[str]:
    names = {
        key.removeprefix(prefix)
        for run in runs
        for key in newest_report(run) or {}
        for prefix in (EPISODE_INFO, EVAL_INFO)
        if key.startswith(prefix)
    }
    if len(names) > MOST_INFO_ROWS:
        warnings.warn(f"only {MOST_INFO_ROWS} of the {len(names)} values from info are drawn", stacklevel=2)
    return sorted(names)[:MOST_INFO_ROWS]


def _evaluations(reports: list[Report]) -> list[Report]:
    """Return the first report of each evaluation, since later reports only repeat its score."""
    firsts = {
        (report["eval_env_steps"], report.get("eval_updates"), report["eval_return"]): report
        for report in reversed(reports)
        if "eval_return" in report
    }
    return sorted(firsts.values(), key=lambda report: report["train_seconds"])


def _curves(runs: Sequence[list[Report]], x: str, y: str) -> list[Curve]:
    """Return a curve for each run that has reported `y`."""
    having = ([report for report in reports if y in report] for reports in runs)
    return [
        ([report[x] for report in reports], [report[y] for report in reports])
        for reports in having
        if reports
    ]


def _aligned(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray]:
    """Put the curves on one x axis, which starts where all have begun: x is [points], y [seeds, points].

    A run that has ended keeps its last value.
    """
    if len(curves) == 1:
        return np.array(curves[0][0]), np.array([curves[0][1]])
    points = np.unique(np.concatenate([x for x, _ in curves]))
    points = points[points >= max(x[0] for x, _ in curves)]
    if len(points) > _POINTS:
        points = np.linspace(points[0], points[-1], _POINTS)
    return points, np.array([np.interp(points, x, y) for x, y in curves])


def _draw_training(axes: Axes, curves: Sequence[Curve], colour: str) -> None:
    if curves:
        points, values = _aligned(curves)
        axes.plot(points.tolist(), values.mean(axis=0), color=colour, alpha=0.35, linestyle="--")


def _draw_evaluations(axes: Axes, curves: Sequence[Curve], colour: str, marker: str) -> None:
    if not curves:
        return
    points, values = _aligned(curves)
    every = max(len(points) // max(len(x) for x, _ in curves), 1)
    axes.plot(
        points.tolist(), values.mean(axis=0), color=colour, marker=marker, markersize=3, markevery=every
    )
    if len(curves) > 1:
        _, low, high = mean_and_interval(values)
        if len(points) > 1:
            axes.fill_between(points, low, high, color=colour, alpha=_BAND_ALPHA, linewidth=0)
        else:
            axes.vlines(points, low, high, color=colour, alpha=2 * _BAND_ALPHA, linewidth=6)


def _add_legend(figure: Figure, groups: Sequence[Group], handles: list[Artist]) -> None:
    meanings: dict[str, Artist] = {
        "greedy evaluation": Line2D([], [], color="grey", marker="o", markersize=3),
        "training episodes": Line2D([], [], color="grey", alpha=0.5, linestyle="--"),
    }
    if any(len(group.runs) > 1 for group in groups):
        meanings["95% interval of the mean"] = Patch(color="grey", alpha=2 * _BAND_ALPHA, linewidth=0)
    labels = [*map(printable, _labels(groups)), *meanings]
    legend = figure.legend([*handles, *meanings.values()], labels, loc="outside right upper")
    for text in legend.get_texts():
        text.set_parse_math(False)


def _labels(groups: Sequence[Group]) -> list[str]:
    """Name the curves by their folders if each is a single run, and otherwise by their settings."""
    if all(len(group.runs) == 1 for group in groups):
        names = [group.runs[0].resolve().name for group in groups]
        return names if len(set(names)) == len(names) else [str(group.runs[0]) for group in groups]
    labels = []
    for group in groups:
        seeds = f"{len(group.runs)} seed{'s' * (len(group.runs) > 1)}"
        lines = textwrap.wrap(label(group.settings), _LABEL_WIDTH, max_lines=4, break_on_hyphens=False)
        labels.append("\n".join(lines) + f" ({seeds})" if lines else seeds)
    return labels
