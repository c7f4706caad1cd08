"""Compares groups of runs by the last evaluation of each seed."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from apex.folder.report_file import Report, newest_report
from apex.folder.run_folder import read_summary
from apex.metrics.definitions import EVAL_INFO
from apex.plots.bootstrap import mean_and_interval
from apex.plots.groups import find_runs, group_runs, label
from apex_plumbing.printable import one_line
from apex_plumbing.sections import ConfigError


@dataclass(frozen=True)
class Row:
    """`score` and each of `info` have the keys `mean`, `low` and `high`."""

    settings: dict[str, Any]
    seeds: int
    score: dict[str, float]
    info: dict[str, dict[str, float]]

    def to_dict(self) -> dict[str, Any]:
        info = {"info": self.info} if self.info else {}
        return {"settings": self.settings, "seeds": self.seeds, **self.score, **info}


def compare(paths: Sequence[Path]) -> list[Row]:
    """Return a row for each group, best first. A run with no final score is left out, with a warning."""
    rows = []
    for group in group_runs(find_runs(paths)):
        if not (reports := [report for run in group.runs if (report := _last_report(run))]):
            continue
        shared = [key for key in reports[0] if all(key in report for report in reports)]
        info = {
            key.removeprefix(EVAL_INFO): _estimate(reports, key)
            for key in shared
            if key.startswith(EVAL_INFO)
        }
        rows.append(Row(group.settings, len(reports), _estimate(reports, "eval_return"), info))
    if not rows:
        raise ConfigError("none of these runs has finished with an evaluation")
    return sorted(rows, key=lambda row: -row.score["mean"])


def table(rows: Sequence[Row]) -> str:
    names = list(dict.fromkeys(name for row in rows for name in row.info))
    lines = [["settings", "seeds", "return", "95% interval", *map(one_line, names)]]
    for row in rows:
        score = row.score
        interval = f"{score['low']:.5g} to {score['high']:.5g}" if row.seeds > 1 else "none from one seed"
        info = [f"{row.info[name]['mean']:.4g}" if name in row.info else "-" for name in names]
        lines.append(
            [label(row.settings) or "(all)", str(row.seeds), f"{score['mean']:.5g}", interval, *info]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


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


def _estimate(reports: Sequence[Report], key: str) -> dict[str, float]:
    values = np.sort([report[key] for report in reports])  # The runs' order must not change the interval.
    return {name: float(value) for name, value in mean_and_interval(values)._asdict().items()}
