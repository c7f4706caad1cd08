"""Compares groups of runs by the last evaluation of each seed."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from apex.folder.report_file import Report, newest_report
from apex.folder.run_folder import read_summary
from apex.metrics.definitions import EVAL_COST, EVAL_INFO
from apex.plots.bootstrap import Estimate, mean_and_interval, paired_difference
from apex.plots.groups import find_runs, group_runs, label
from apex.sweeps.shared_episodes import Plays, SharedReturns, read_plays, shared_returns
from apex_plumbing.printable import one_line
from apex_plumbing.sections import ConfigError

_PAIRED = "vs: the difference in return on the same episodes, with a 95% interval over seeds and episodes."
_ONE_SEED = "With one seed, that is about this agent alone: another seed may do better or worse."


@dataclass(frozen=True)
class Row:
    """`score`, and each of `info` and `versus`, have the keys `mean`, `low` and `high`.

    Attributes:
        versus: its return less that of the `best` group with the same episodes, and of each baseline.
    """

    settings: dict[str, Any]
    seeds: int
    score: dict[str, float]
    info: dict[str, dict[str, float]]
    shared: SharedReturns | None
    versus: dict[str, dict[str, float]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        more = {name: value for name, value in (("info", self.info), ("versus", self.versus)) if value}
        return {"settings": self.settings, "seeds": self.seeds, **self.score, **more}


def compare(paths: Sequence[Path]) -> list[Row]:
    """Return a row for each group, best first. A run with no final score is left out, with a warning."""
    rows = []
    for group in group_runs(find_runs(paths)):
        if reports := {run: report for run in group.runs if (report := _last_report(run))}:
            rows.append(_row(group.settings, reports))
    if not rows:
        raise ConfigError("none of these runs has finished with an evaluation")
    rows.sort(key=lambda row: -row.score["mean"])
    return [replace(row, versus=_versus(row, rows)) for row in rows]


def print_table(rows: Sequence[Row]) -> None:
    """Standard output gets only the table, and standard error the notes on reading it."""
    print(_table(rows), flush=True)
    if any(row.versus for row in rows):
        print(_PAIRED, file=sys.stderr)
        if any(row.shared and row.seeds == 1 for row in rows):
            print(_ONE_SEED, file=sys.stderr)


def _table(rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row.info))
    rivals = sorted(dict.fromkeys(name for row in rows for name in row.versus), key="best".__ne__)
    headings = [*names, *(f"vs {rival}" for rival in rivals)]
    lines = [["settings", "seeds", "return", "95% interval", *map(one_line, headings)]]
    for row in rows:
        score = row.score
        interval = f"{score['low']:.5g} to {score['high']:.5g}" if row.seeds > 1 else "none from one seed"
        info = [f"{row.info[name]['mean']:.4g}" if name in row.info else "-" for name in names]
        versus = [_difference(row, rival) for rival in rivals]
        lines.append(
            [label(row.settings) or "(all)", str(row.seeds), f"{score['mean']:.5g}", interval, *info, *versus]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _difference(row: Row, rival: str) -> str:
    if rival not in row.versus:
        return ""
    return "{mean:+.4g} ({low:+.4g} to {high:+.4g})".format_map(row.versus[rival])


def _last_report(run: Path) -> Report | None:
    report = newest_report(run) or {}
    status = read_summary(run).get("status")
    if status == "finished" and "eval_return" in report:
        return report
    cause = {"finished": "it has no evaluation", "failed": "it failed"}.get(
        str(status), "it has not finished"
    )
    warnings.warn(f"{run} is left out, since {cause}", stacklevel=2)
    return None


def _row(settings: dict[str, Any], reports: dict[Path, Report]) -> Row:
    plays = [read_plays(run) if "eval_shared_return" in report else None for run, report in reports.items()]
    returns = [report.get("eval_shared_return", report["eval_return"]) for report in reports.values()]
    infos = list(map(_info, reports.values(), plays))
    names = [name for name in infos[0] if all(name in info for info in infos)]
    info = {name: _estimate([info[name] for info in infos]) for name in names}
    return Row(settings, len(reports), _estimate(returns), info, shared_returns(plays))


def _info(report: Report, plays: Plays | None) -> dict[str, float]:
    """A report may have the values of a confirmation, and those of the shared episodes come first."""
    costs = {key.removeprefix("eval_"): mean for key, mean in report.items() if key.startswith(EVAL_COST)}
    info = {key.removeprefix(EVAL_INFO): mean for key, mean in report.items() if key.startswith(EVAL_INFO)}
    return costs | (plays.info if plays else info)


def _versus(row: Row, ranked: Sequence[Row]) -> dict[str, dict[str, float]]:
    if (ours := row.shared) is None:
        return {}
    best = next(other.shared for other in ranked if other.shared and other.shared.episodes == ours.episodes)
    rivals = ours.baselines if best is ours else {"best": best.agents} | ours.baselines
    return {name: _as_dict(paired_difference(ours.agents, theirs)) for name, theirs in rivals.items()}


def _estimate(values: Sequence[float]) -> dict[str, float]:
    return _as_dict(mean_and_interval(np.sort(values)))  # The runs' order must not change the interval.


def _as_dict(estimate: Estimate) -> dict[str, float]:
    return {name: float(value) for name, value in estimate._asdict().items()}
