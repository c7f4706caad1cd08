"""Shows a run on standard error: live on a terminal, and as plain lines elsewhere."""

import math
import sys
import time
from collections.abc import Sequence
from typing import IO, Self, cast

from rich.console import Console
from rich.text import Text

from apex.config.schema import Config
from apex.outcome import Finding, Result
from apex.reporting.fields import baseline_scores, clock_time, fields, time_left
from apex.reporting.panel import LivePanel, Panel
from apex.reporting.screen import Screen
from apex.reporting.trend import Trend
from apex_plumbing.printable import one_line, printable, shell_word
from apex_plumbing.redaction import redacted
from learner.execution import Execution

_PLAIN_SECONDS = 5.0
_STARTING_SECONDS = 15.0
_MANY_LOST = 0.01  # The closing lines mention lost steps if they are more than this share.


class Display:
    def __init__(self, config: Config, quiet: bool) -> None:
        self._config = config
        screen = cast(IO[str], Screen(sys.stderr)) if sys.stderr else None
        self._console = Console(
            file=screen, stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self._live = LivePanel(self._console)
        self._trend = Trend()
        self._is_live = self._console.is_interactive and not quiet
        self._next_line = 0.0
        self._next_starting_line = time.monotonic() + _STARTING_SECONDS
        self._earlier_seconds = math.inf  # The time before a resume, which `stop.seconds` does not count.
        self._execution: Execution | None = None
        self._values: dict[str, float] = {}
        self._warned: set[str] = set()

    def __enter__(self) -> Self:
        if self._is_live:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def starting(self, running: int, started: int) -> None:
        """Show how far the start has come, before the first report."""
        line = f"starting: {running:,} of {started:,} workers are up" if started else "starting"
        if self._is_live:
            self._live.show(Text(line, "dim"))
        elif time.monotonic() >= self._next_starting_line:
            self._next_starting_line = time.monotonic() + _STARTING_SECONDS
            self.say(line)

    def announce(self, execution: Execution) -> None:
        """Say how the learner runs, whenever that has changed."""
        before = self._execution
        self._execution = execution
        for line in execution.fallbacks:
            if before is None or line not in before.fallbacks:
                self.say(line, "yellow")
        if str(execution) != str(before):
            self.say(f"learner: {execution}")

    def show(self, values: dict[str, float], bottleneck: str, findings: Sequence[Finding]) -> None:
        self._values = values
        self._trend.add(values)
        self._earlier_seconds = min(self._earlier_seconds, values["train_seconds"])
        seconds = values["train_seconds"] - self._earlier_seconds
        device = self._execution.device if self._execution else None
        shown = fields(values, self._trend, device, self._time_left(values, seconds))
        if self._is_live:
            kinds = [finding["kind"] for finding in findings]
            self._live.show(Panel(shown, self._trend, self._done(values, seconds), bottleneck, kinds))
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _PLAIN_SECONDS
            self.say(
                " | ".join(f"{name} {text}" for name, text in (shown | {"bottleneck:": bottleneck}).items())
            )

    def close(self, result: Result, on_disk: str) -> None:
        self._live.stop()
        reason = "" if result.status == "failed" else f" ({one_line(result.reason)})"
        best = "" if result.eval_return is None else f"; best evaluation {result.eval_return:,.5g}"
        if (metric := self._values.get("eval_best_metric")) is not None:
            best += f", by {one_line(self._config.eval.metric)} {metric:,.5g}"
        if result.baselines:
            best += f"; baselines: {one_line(baseline_scores(result.baselines))}"
        work = f"{result.env_steps:,} steps and {result.updates:,} updates in {result.seconds:.1f} s"
        how = f", {self._execution}" if self._execution and result.updates else ""
        if result.findings:
            count = f"{len(result.findings)} finding{'s' * (len(result.findings) > 1)}"
            self.say(f"the run has {count}: see `apex status {shell_word(result.out)}`", "yellow")
        self.say(
            f"{result.status}{reason}: {work}{how}{best}",
            "bold green" if result.status == "finished" else "bold yellow",
        )
        lost = self._values.get("replay_steps_lost", 0)
        steps = max(self._values.get("agent_steps", 0), lost)
        if lost > _MANY_LOST * steps:
            share = f"{lost:,.0f} of {steps:,.0f} steps ({lost / steps:.0%})"
            self.say(f"{share} were lost on their way or with a shard", "yellow")
        self.say(on_disk)

    def say(self, line: str, style: str = "") -> None:
        self._console.print(Text(printable(redacted(line)), style), soft_wrap=True)

    def warn_once(self, line: str) -> None:
        if line not in self._warned:
            self._warned.add(line)
            self.say(line, "yellow")

    def _time_left(self, values: dict[str, float], seconds: float) -> str:
        stop = self._config.stop
        left = time_left(values, stop.env_steps, stop.seconds and stop.seconds - seconds, stop.updates)
        if left is None:
            return "-"
        may_stop_early = any(key.startswith("eval_") and value is not None for key, value in stop)
        return clock_time(left) + " or less" * (may_stop_early and left >= 1)

    def _done(self, values: dict[str, float], seconds: float) -> float | None:
        stop = self._config.stop
        spent = (
            (values["env_steps"], stop.env_steps),
            (values["updates"], stop.updates),
            (seconds, stop.seconds),
        )
        shares = [used / limit for used, limit in spent if limit]
        return min(max(shares), 1) if shares else None
