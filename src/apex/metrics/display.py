"""Shows a run on standard error: live on a terminal, and as plain lines elsewhere."""

import time
from pathlib import Path
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from apex.run.outcome import Result
from apex.run.plan import Plan

_PLAIN_SECONDS = 5.0


class Display:
    def __init__(self, plan: Plan, out: Path, local: bool, quiet: bool) -> None:
        self._plan, self._out, self._local = plan, out, local
        self._console = Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self._live = Live(
            Text("starting", "dim"), console=self._console, auto_refresh=False, redirect_stdout=False
        )
        self._is_live = self._console.is_interactive and not quiet
        self._next_line = 0.0

    def __enter__(self) -> Self:
        plan, config = self._plan, self._plan.config
        replay = "prioritized" if config.replay.prioritized else "uniform"
        stops = " or ".join(f"stop.{key}={value:,.10g}" for key, value in config.stop if value is not None)
        where = "in one process" if self._local else "on Ray"
        self._say(f"{config.algo.name} on {config.env.id}, {where}, until {stops}", "bold")
        workers = f"workers: {plan.workers} x {config.actors.envs} environments"
        self._say(f"{workers}; {replay} replay shards: {len(plan.capacities)}; run folder: {self._out}")
        if config.metrics.port is not None:
            self._say(f"metrics: http://{config.metrics.host}:{config.metrics.port}/metrics")
        if self._is_live:
            self._live.start(refresh=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._live.stop()

    def show(self, values: dict[str, float], bottleneck: str) -> None:
        fields = self._fields(values)
        if self._is_live:
            self._live.update(self._panel(values, fields, bottleneck), refresh=True)
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _PLAIN_SECONDS
            self._say(
                " | ".join(f"{name} {text}" for name, text in (fields | {"bottleneck:": bottleneck}).items())
            )

    def close(self, result: Result) -> None:
        self._live.stop()
        reason = "" if result.status == "failed" else f" ({result.reason})"
        best = "" if result.eval_return is None else f"; best evaluation {result.eval_return:,.5g}"
        work = f"{result.env_steps:,} steps and {result.updates:,} updates in {result.seconds:.1f} s"
        self._say(
            f"{result.status}{reason}: {work}{best}",
            "bold green" if result.status == "finished" else "bold yellow",
        )
        if (result.out / "checkpoints").exists():
            self._say(f"saved in {result.out}")

    def _say(self, line: str, style: str = "") -> None:
        self._console.print(Text(line, style), soft_wrap=True)

    def _fields(self, values: dict[str, float]) -> dict[str, str]:
        def shown(key: str, form: str = ",.0f") -> str:
            return format(values[key], form) if key in values else "-"

        minutes, seconds = divmod(int(values["train_seconds"]), 60)
        stored = values.get("replay_steps_stored", 0)
        return {
            "time": f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
            "steps": shown("env_steps"),
            "updates": shown("updates"),
            "return": shown("episode_return", ",.4g"),
            "steps/s": shown("env_steps_per_second"),
            "updates/s": shown("learner_updates_per_second"),
            "eval": f"{shown('eval_return', ',.4g')} (best {shown('eval_best_return', ',.4g')})",
            "replay": f"{stored:,.0f} ({stored / sum(self._plan.capacities):.0%} full)",
            "policy lag": f"{shown('actors_policy_lag')} (samples {shown('learner_sample_lag')})",
        }

    def _panel(self, values: dict[str, float], fields: dict[str, str], bottleneck: str) -> RenderableType:
        grid = Table.grid(padding=(0, 1))
        cells = [cell for name, text in fields.items() for cell in (Text(name, "dim"), Text(text.ljust(18)))]
        for row in range(0, len(cells), 6):
            grid.add_row(*cells[row : row + 6])
        parts: list[RenderableType] = [grid, Text.assemble(("bottleneck  ", "dim"), bottleneck)]
        stop = self._plan.config.stop
        limits = [
            values[key] / limit
            for key, limit in (("env_steps", stop.env_steps), ("train_seconds", stop.seconds))
            if limit
        ]
        if limits:
            done = min(max(limits), 1)
            bar = Table.grid(padding=(0, 2))
            bar.add_row(ProgressBar(1, done, width=50), Text(f"{done:.0%} of the budget"))
            parts.insert(0, bar)
        return Group(*parts)
