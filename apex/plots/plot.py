"""Draws the learning curves of runs. The seeds of one config make one curve, with a band."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, product
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from apex.folder.files import replacing
from apex.folder.report_file import Report, history, newest_report
from apex.folder.run_folder import read_summary
from apex.plots.bootstrap import mean_and_interval
from apex.plots.groups import Group, find_runs, group_runs, label
from apex.plots.rows import check_reported, named_rows, usual_rows
from apex.reporting.fields import is_offline
from apex_plumbing.printable import printable
from apex_plumbing.sections import ConfigError

_POINTS = 200  # The most points in a curve over several seeds.
_LABEL_WIDTH = 40
_MARKERS = "os^Dv"  # These tell curves apart once the ten colours are used up.
_MOST_MARKERS = 10  # On a curve whose points are not evaluations.
_BAND_ALPHA = 0.18
_BASELINE_DASHES = ((1, 2), (8, 3), (6, 2, 1, 2), (6, 2, 1, 2, 1, 2), (14, 3, 4, 3))

Curve = tuple[list[float], list[float]]


def plot(runs: Sequence[Path], out: Path, metrics: Sequence[str] = ()) -> None:
    """Draw a row of two panels for each of the `metrics`, one against steps and one against time.

    Without them, the first row has the return, and each further one a value from `info`. There,
    evaluations are bold and training episodes faint.
    """
    found = find_runs(runs)
    groups = group_runs(found)
    rows = named_rows(metrics) if metrics else usual_rows(found)
    keys = ["updates", "eval_updates", "eval_env_steps", "eval_return", "eval_shared_return"]
    keys += [key for row in rows for key in (row.bold, row.faint, row.limit) if key]
    histories = {run: history(run, keys) for run in found}
    check_reported(metrics, histories)
    figure = Figure(figsize=(11, 1.6 + 2.6 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), 2, sharex="col", sharey="row", squeeze=False)
    by_updates = all(is_offline(newest_report(run) or {}) for run in found)
    steps = "updates" if by_updates else "env_steps"
    handles: list[Artist] = []
    for index, group in enumerate(groups):
        colour = _colour(index)
        marker = _MARKERS[index // 10 % len(_MARKERS)]
        training = [histories[run] for run in group.runs]
        evaluations = list(map(_evaluations, training))
        if not metrics:
            evaluations = [list(map(_on_shared_episodes, reports)) for reports in evaluations]
        for row, (by_steps, by_time) in zip(rows, panels, strict=True):
            for axes, x, eval_x in (
                (by_steps, steps, f"eval_{steps}"),
                (by_time, "train_seconds", "train_seconds"),
            ):
                if row.faint:
                    _draw_faint(axes, _curves(training, x, row.faint), colour)
                if row.bold.startswith("eval_"):
                    _draw_bold(axes, _curves(evaluations, eval_x, row.bold), colour, marker)
                else:
                    _draw_bold(axes, _curves(training, x, row.bold), colour, marker, _MOST_MARKERS)
        handles.append(Line2D([], [], color=colour, marker=marker, markersize=3))
    for row, (by_steps, _) in zip(rows, panels, strict=True):
        by_steps.set_ylabel(printable(row.label), parse_math=False)
    meanings = {} if metrics else _kinds_of_curve()
    of_returns = [axes for row, pair in zip(rows, panels, strict=True) if row.is_return for axes in pair]
    meanings |= _draw_baselines(of_returns, groups)
    for row, pair in zip(rows, panels, strict=True):
        limits = {
            reports[-1][row.limit] for reports in histories.values() if reports and row.limit in reports[-1]
        }
        for axes, limit in product(pair, limits):
            meanings["limit"] = axes.axhline(limit, color="black", linewidth=1.2)
    by_steps, by_time = panels[-1]
    by_steps.set(xlabel="updates" if by_updates else "environment steps")
    by_steps.xaxis.set_major_formatter(EngFormatter(sep=""))
    by_time.set(xlabel="seconds since the first step")
    for axes in panels.flat:
        axes.grid(alpha=0.3)
        axes.set_xlim(left=0)
    _add_legend(figure, groups, handles, meanings)
    try:
        with replacing(out) as partial:
            figure.savefig(partial, dpi=120, bbox_inches="tight")  # A long legend makes the picture taller.
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot write {out}: {error}") from None


def _colour(group: int) -> str:
    return f"C{group % 10}"


def _evaluations(reports: list[Report]) -> list[Report]:
    """Return the first report of each evaluation, since later reports only repeat its score."""
    firsts = {
        (report["eval_env_steps"], report.get("eval_updates"), report["eval_return"]): report
        for report in reversed(reports)
        if "eval_return" in report
    }
    return sorted(firsts.values(), key=lambda report: report["train_seconds"])


def _on_shared_episodes(report: Report) -> Report:
    """Under `eval.seed`, leave a confirmation out: baselines and other runs have not played its episodes."""
    return report | {"eval_return": report.get("eval_shared_return", report["eval_return"])}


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


def _draw_faint(axes: Axes, curves: Sequence[Curve], colour: str) -> None:
    if curves:
        points, values = _aligned(curves)
        axes.plot(points.tolist(), values.mean(axis=0), color=colour, alpha=0.35, linestyle="--")


def _draw_bold(
    axes: Axes, curves: Sequence[Curve], colour: str, marker: str, most_markers: float = math.inf
) -> None:
    if not curves:
        return
    points, values = _aligned(curves)
    every = max(int(len(points) // min(max(len(x) for x, _ in curves), most_markers)), 1)
    axes.plot(
        points.tolist(), values.mean(axis=0), color=colour, marker=marker, markersize=3, markevery=every
    )
    if len(curves) > 1:
        _, low, high = mean_and_interval(values)
        if len(points) > 1:
            axes.fill_between(points, low, high, color=colour, alpha=_BAND_ALPHA, linewidth=0)
        else:
            axes.vlines(points, low, high, color=colour, alpha=2 * _BAND_ALPHA, linewidth=6)


def _draw_baselines(panels: Sequence[Axes], groups: Sequence[Group]) -> dict[str, Artist]:
    """Return the legend's entries. A line is black, unless groups differ in it and each gets its own."""
    if not panels:
        return {}
    by_group = [_baselines(group) for group in groups]
    names = dict.fromkeys(name for scores in by_group for name in scores)
    entries: dict[str, Artist] = {}
    for name, dashes in zip(names, cycle(_BASELINE_DASHES)):
        lines = [(_colour(index), scores[name]) for index, scores in enumerate(by_group) if name in scores]
        if all(math.isclose(score, lines[0][1]) for _, score in lines):
            lines = [("black", lines[0][1])]
        for axes in panels:
            for colour, score in lines:
                axes.axhline(score, color=colour, dashes=dashes, linewidth=1.2)
        entries[f"baseline {name}"] = Line2D([], [], color="black", dashes=dashes, linewidth=1.2)
    return entries


def _baselines(group: Group) -> dict[str, float]:
    """Each baseline's mean over the runs that have scored it."""
    scores: dict[str, list[float]] = {}
    for run in group.runs:
        with suppress(ConfigError):  # The curves need no summary, and a loss of power can take it.
            for name, score in read_summary(run).get("baselines", {}).items():
                scores.setdefault(name, []).append(score)
    return {name: fmean(values) for name, values in scores.items()}


def _kinds_of_curve() -> dict[str, Artist]:
    return {
        "greedy evaluation": Line2D([], [], color="grey", marker="o", markersize=3),
        "training episodes": Line2D([], [], color="grey", alpha=0.5, linestyle="--"),
    }


def _add_legend(
    figure: Figure, groups: Sequence[Group], handles: list[Artist], meanings: dict[str, Artist]
) -> None:
    if any(len(group.runs) > 1 for group in groups):
        meanings["95% interval of the mean"] = Patch(color="grey", alpha=2 * _BAND_ALPHA, linewidth=0)
    labels = [printable(text) for text in (*_labels(groups), *meanings)]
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
