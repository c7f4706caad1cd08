"""The run folder's reports, and everyone else who is told how the run goes. Only the driver writes here."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

from apex.config import yaml_text
from apex.files import last_lines, publish
from apex.metrics.bottleneck import bottleneck
from apex.metrics.display import Display
from apex.metrics.prometheus import Exporter
from apex.metrics.tally import Tally
from apex.metrics.tensorboard import TensorBoard
from apex.run.outcome import Result
from apex.run.plan import Plan
from apex.run.run_folder import FORMAT


class Records:
    """Nothing is written before `open`, so a resume that is refused leaves the folder as it was."""

    def __init__(self, plan: Plan, out: Path, tally: Tally, display: Display, exporter: Exporter) -> None:
        self.out, self.config, self.display, self.is_open = out, plan.config, display, False
        self._plan, self._tally, self._exporter = plan, tally, exporter
        self._closing = ExitStack()

    def open(self) -> None:
        self._write_config()
        _drop_unfinished_line(self.out / "metrics.jsonl")
        self._lines = self._closing.enter_context((self.out / "metrics.jsonl").open("ab", buffering=0))
        self._tensorboard = self._closing.enter_context(TensorBoard(self.out / "tensorboard"))
        self._exporter.show(self._tally.stats())
        self.is_open = True
        self.summarize("running", None)

    def close(self) -> None:
        self._closing.close()

    def scaled(self, workers: int) -> None:
        self.config = self.config.model_copy(
            update={"actors": self.config.actors.model_copy(update={"count": workers})}
        )
        self._write_config()

    def report(self) -> None:
        stats = self._tally.stats()
        values = self._tally.values(stats)
        if self._tally.execution:
            self.display.announce(self._tally.execution)
        self.display.show(values, bottleneck(self._plan, self._tally, values))
        if self.is_open:
            self._exporter.show(stats)
            self._lines.write(json.dumps({"time": round(time.time(), 3)} | values).encode() + b"\n")
            self._tensorboard.write(values, self._tally.env_steps)
            publish(self.out / "metrics.prom", self._exporter.text())
            self.summarize("running", None)

    def summarize(self, status: str, reason: str | None) -> Result:
        tally = self._tally
        seconds = (tally.seconds, tally.train_seconds)
        result = Result(self.out, status, reason, tally.env_steps, tally.updates, *seconds, tally.best_return)
        if tally.execution:
            result = replace(result, **asdict(tally.execution))
        summary = {"format": FORMAT} | {
            name: value for name, value in asdict(result).items() if name != "out"
        }
        if self.is_open:
            publish(self.out / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
        return result

    def _write_config(self) -> None:
        publish(self.out / "config.yaml", yaml_text.dump(self.config.to_dict()).encode(), durable=True)


def _drop_unfinished_line(path: Path) -> None:
    if path.exists():
        os.truncate(path, path.stat().st_size - len(last_lines(path)[-1]))
