"""Describes a live or a finished run, from its folder alone."""

import time
from contextlib import suppress
from pathlib import Path

from apex.config import yaml_text
from apex.folder.report_file import Report, history, newest_report
from apex.folder.run_folder import read_summary
from apex.folder.run_lock import is_live
from apex.reporting.fields import baseline_scores, clock_time, fields, time_left
from apex.reporting.trend import Trend
from apex_plumbing.printable import one_line, printable
from apex_plumbing.sections import ConfigError


def status(run: Path) -> str:
    summary = read_summary(run)
    is_running = is_live(run)
    state = summary.get("status")
    if is_running:
        state = "running"
    elif state == "running":
        state = "killed (its process is gone; `apex resume` goes on from its checkpoint)"
    elif reason := str(summary.get("reason") or "").strip():
        state = f"{state} ({printable(reason).splitlines()[-1]})"
    lines = {"run": str(run), "status": state}
    report = newest_report(run) or {}
    with suppress(KeyError):  # It has made no report yet.
        left = _time_left(run, report) if is_running else None
        lines |= fields(report, _trend(run, report), summary.get("device"), left)
        lines["last report"] = _ago(report["time"])
    if baselines := summary.get("baselines"):
        lines["baselines"] = baseline_scores(baselines)
    with suppress(OSError):
        lines["checkpoint"] = _ago((run / "checkpoints" / "latest" / "manifest.json").stat().st_mtime)
    rows = [*lines.items(), *(("finding", finding["text"]) for finding in summary.get("findings", []))]
    return "\n".join(one_line(f"{name:<12}  {text}") for name, text in rows)


def _trend(run: Path, newest: Report) -> Trend:
    trend = Trend()
    with suppress(ConfigError):  # The rest of the status is worth showing even if the history is damaged.
        for report in history(run, ["episode_return"]):
            trend.add(report)
    trend.add(newest)
    return trend


def _time_left(run: Path, report: Report) -> str | None:
    """This ignores `stop.seconds`, since the folder does not say when the present process began."""
    with suppress(ConfigError):
        stop = yaml_text.read_file(run / "config.yaml")["stop"]
        if (left := time_left(report, stop.get("env_steps"), None, stop.get("updates"))) is not None:
            has_other_stops = sum(value is not None for value in stop.values()) > 1
            return clock_time(left) + " or less" * has_other_stops
    return None


def _ago(moment: float) -> str:
    clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
    return f"{clock} ({max(time.time() - moment, 0):,.0f} s ago)"
