"""Describes a live or a finished run, from its folder alone."""

import time
from contextlib import suppress
from pathlib import Path

from apex.folder.report_file import newest_report
from apex.folder.run_folder import read_summary
from apex.folder.run_lock import is_live
from apex.metrics.fields import fields


def status(run: Path) -> str:
    summary = read_summary(run)
    is_running = is_live(run)
    state = summary.get("status")
    if is_running:
        state = "running"
    elif state == "running":
        state = "killed (its process is gone; `apex resume` goes on from its checkpoint)"
    elif reason := str(summary.get("reason") or "").strip():
        state = f"{state} ({reason.splitlines()[-1]})"
    lines = {"run": str(run), "status": state}
    report = newest_report(run) or {}
    with suppress(KeyError):  # It has made no report yet.
        lines |= fields(report) | {"last report": _ago(report["time"])}
    with suppress(OSError):
        lines["checkpoint"] = _ago((run / "checkpoints" / "latest" / "manifest.json").stat().st_mtime)
    return "\n".join(f"{name:<14}{text}" for name, text in lines.items())


def _ago(moment: float) -> str:
    clock = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
    return f"{clock} ({max(time.time() - moment, 0):,.0f} s ago)"
