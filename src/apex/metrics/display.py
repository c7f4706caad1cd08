"""Shows a run on standard error: live on a terminal, and as plain lines elsewhere."""

import math
import sys
import time
from pathlib import Path
from typing import IO, Self, cast

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from apex.metrics.fields import fields
from apex.metrics.screen import Screen
from apex.outcome import Result
from apex.plan.plan import Plan
from learner.execution import Execution

_PLAIN_SECONDS = 5.0
_MANY_LOST = 0.01  # As a share of all steps.


class Display:
    def __init__(self, plan: Plan, out: Path, local: bool, quiet: bool) -> None:
        self._plan = plan
        self._out = out
        self._local = local
        screen = cast(IO[str], Screen(sys.stderr)) if sys.stderr else None
        self._console = Console(
            file=screen, stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self._live = Live(
            Text("starting", "dim"), console=self._console, auto_refresh=False, redirect_stdout=False
        )
        self._is_live = self._console.is_interactive and not quiet
        self._next_line = 0.0
        self._earlier_seconds = math.inf  # `stop.seconds` counts this process alone.
        self._execution: Execution | None = None
        self._values: dict[str, float] = {}

    def __enter__(self) -> Self:
        plan = self._plan
        config = self._plan.config
        stops = " or ".join(f"stop.{key}={value:,.10g}" for key, value in config.stop if value is not None)
        where = "in one process" if self._local else "on a cluster" if plan.cluster else "on Ray"
        self.say(f"{config.algo.name} on {config.env.id}, {where}, until {stops}", "bold")
        workers = f"workers: {plan.workers} x {config.actors.envs} environments"
        self.say(f"{workers}; {plan.flow} shards: {len(plan.capacities)}; run folder: {self._out}")
        if len(plan.roster.names) > 1:
            teams = (f"{policy!r}: {_some(agents)}" for policy, agents in plan.roster.agents.items())
            self.say(f"policies: {'; '.join(teams)}")
        if config.metrics.port is not None:
            self.say(f"metrics: http://{config.metrics.host}:{config.metrics.port}/metrics")
        if self._is_live:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def announce(self, execution: Execution) -> None:
        """Say how the learner runs, whenever that has changed."""
        before = self._execution
        self._execution = execution
        for line in execution.fallbacks:
            if before is None or line not in before.fallbacks:
                self.say(line, "yellow")
        if str(execution) != str(before):
            self.say(f"learner: {execution}")

    def show(self, values: dict[str, float], bottleneck: str) -> None:
        self._values = values
        shown = fields(values)
        if self._is_live:
            self._live.update(self._panel(values, shown, bottleneck), refresh=True)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _PLAIN_SECONDS
            self.say(
                " | ".join(f"{name} {text}" for name, text in (shown | {"bottleneck:": bottleneck}).items())
            )

    def close(self, result: Result, on_disk: str) -> None:
        self._live.stop()
        reason = "" if result.status == "failed" else f" ({result.reason})"
        best = "" if result.eval_return is None else f"; best evaluation {result.eval_return:,.5g}"
        work = f"{result.env_steps:,} steps and {result.updates:,} updates in {result.seconds:.1f} s"
        how = f", {self._execution}" if self._execution and result.updates else ""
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
        self._console.print(Text(line, style), soft_wrap=True)

    def _panel(self, values: dict[str, float], shown: dict[str, str], bottleneck: str) -> RenderableType:
        grid = Table.grid(padding=(0, 1))
        cells = [cell for name, text in shown.items() for cell in (Text(name, "dim"), Text(text.ljust(18)))]
        for row in range(0, len(cells), 6):
            grid.add_row(*cells[row : row + 6])
        parts: list[RenderableType] = [grid, Text.assemble(("bottleneck  ", "dim"), bottleneck)]
        self._earlier_seconds = min(self._earlier_seconds, values["train_seconds"])
        stop = self._plan.config.stop
        seconds = values["train_seconds"] - self._earlier_seconds
        limits = [
            used / limit
            for used, limit in ((values["env_steps"], stop.env_steps), (seconds, stop.seconds))
            if limit
        ]
        if limits:
            done = min(max(limits), 1)
            bar = Table.grid(padding=(0, 2))
            bar.add_row(ProgressBar(1, done, width=50), Text(f"{done:.0%} of the budget"))
            parts.insert(0, bar)
        return Group(*parts)


def _some(agents: tuple[str, ...]) -> str:
    return ", ".join(map(repr, agents[:4])) + (f" and {len(agents) - 4} more" if len(agents) > 4 else "")
