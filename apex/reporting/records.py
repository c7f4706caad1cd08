"""Sends each report to the run folder, the display, Prometheus and TensorBoard."""

import json
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

from apex.cluster import kept_code
from apex.config import yaml_text
from apex.folder import run_lock
from apex.folder.files import publish, publish_or_overwrite
from apex.folder.report_file import ReportFile
from apex.folder.run_folder import FORMAT
from apex.metrics.counters import Counters
from apex.outcome import Result
from apex.plan.plan import Plan
from apex.reporting.bottleneck import bottleneck
from apex.reporting.display import Display
from apex.reporting.prometheus import Exporter
from apex.reporting.tensorboard import TensorBoard
from apex_plumbing.redaction import redacted
from apex_plumbing.sections import ConfigError
from replay_service.stats.series import Stats

_CROWDED = (
    "replay holds fewer steps than replay.capacity, since its compressed images have filled their memory; "
    "see docs/configuration.md#memory"
)


class Records:
    """Nothing is written before `open`, so a resume that is refused leaves the folder as it was."""

    def __init__(
        self, plan: Plan, out: Path, counters: Counters, display: Display, exporter: Exporter
    ) -> None:
        self.out = out
        self.config = plan.config
        self.display = display
        self.is_open = False
        self._plan = plan
        self._counters = counters
        self._exporter = exporter
        self._closing = ExitStack()

    def open(self) -> None:
        self._write_config()
        self._keep_code()
        board = TensorBoard(self.out / "tensorboard", self._counters.schedule_steps, self.config.budget_key)
        self._closing.enter_context(board)
        self._reports = ReportFile(self.out, self._counters.train_seconds, board.write)
        self._closing.callback(self._reports.close)
        self._exporter.show(self._counters.stats() | self._counters.findings.stats())
        self.is_open = True
        self.summarize(self.result("running", None))

    def close(self) -> None:
        self._closing.close()

    def scaled(self, workers: int) -> None:
        self.config = self.config.model_copy(
            update={"actors": self.config.actors.model_copy(update={"count": workers})}
        )
        self._write_config()

    def report(self, is_last: bool = False) -> dict[str, float]:
        """Make a report, send it everywhere, and return it as a line of metrics.jsonl."""
        run_lock.renew()
        stats = self._counters.stats()
        values = self._counters.values(stats)
        if self._counters.execution:
            self.display.announce(self._counters.execution)
        problems = self._counters.info.take_problems(is_last, bool(self.config.eval.episodes))
        for problem in problems + self._counters.cancelling.take_problems():
            self.display.say(problem, "yellow")
        if unsteered := self._counters.limits.problem(is_last):
            self.display.warn_once(unsteered)
        if values.get("replay_steps_crowded_out"):
            self.display.warn_once(_CROWDED)
        self._review(stats, values, is_last)
        stats |= self._counters.findings.stats()
        values["findings"] = len(findings := self._counters.findings.standing)
        line = {"time": round(time.time(), 3)} | values
        self.display.show(values, bottleneck(self._plan, self._counters, values), findings)
        if self.is_open:
            self._exporter.show(stats)
            self._reports.add(line)
            publish(self.out / "metrics.prom", self._exporter.text())
            self.summarize(self.result("running", None))
        return line

    def conclude(self) -> None:
        """Make the last findings ahead of the last report, so that the last checkpoint has them."""
        self._counters.limits.refuse_missing_keys()
        stats = self._counters.stats()
        self._review(stats, self._counters.values(stats), is_last=True)

    def result(self, status: str, reason: str | None) -> Result:
        counters = self._counters
        reason = reason and redacted(reason)
        seconds = (counters.seconds, counters.train_seconds)
        result = Result(
            self.out, status, reason, counters.env_steps, counters.updates, *seconds, counters.best_return
        )
        result = replace(result, baselines=dict(counters.baselines))
        lost = counters.shards.by_policy(["replay_steps_lost_total"]).total()
        execution = asdict(counters.execution) if counters.execution else {}
        return replace(result, steps_lost=lost, findings=counters.findings.standing, **execution)

    def summarize(self, result: Result) -> None:
        if not self.is_open:
            return
        fields = {name: value for name, value in asdict(result).items() if name != "out"}
        content = json.dumps({"format": FORMAT} | fields, indent=2).encode() + b"\n"
        if result.status == "running":
            publish(self.out / "summary.json", content)
            return
        with suppress(OSError):  # On a full disk, the summary matters more.
            self._reports.catch_up()
        publish_or_overwrite(self.out / "summary.json", content)

    def _review(self, stats: Stats, values: dict[str, float], is_last: bool) -> None:
        """Until its learner has reported, a run keeps the findings that it was resumed with."""
        if self._counters.has_trained:
            for line in self._counters.findings.review(stats, values, is_last):
                self.display.say(line, "yellow")

    def _write_config(self) -> None:
        publish(self.out / "config.yaml", yaml_text.dump(self.config.to_dict()).encode(), durable=True)

    def _keep_code(self) -> None:
        if self._plan.placement.cluster or (self.out / kept_code.FOLDER).is_dir():
            try:
                kept_code.keep(self.out, self.config.to_dict())
            except ConfigError as error:  # Code that reached the nodes another way may be of any size.
                self.display.say(f"the run's modules are not kept with it: {error}", "yellow")
