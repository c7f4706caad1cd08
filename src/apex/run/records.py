"""The run folder, and everyone else who is told how the run goes. Only the driver writes here."""

import json
import os
import time
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from apex import checkpoint
from apex.config import yaml_text
from apex.files import publish
from apex.metrics.definitions import flatten
from apex.metrics.display import Display
from apex.metrics.prometheus import Exporter
from apex.metrics.tally import Tally
from apex.metrics.tensorboard import TensorBoard
from apex.run.outcome import Result
from apex.run.plan import Plan
from replay_service.messages import Weights
from replay_service.settings import ConfigError

FORMAT = 1  # Of the run folder; in summary.json.


class Records:
    """Nothing is written until the metrics port and the folder are both known to be free."""

    def __init__(self, plan: Plan, out: Path, tally: Tally, display: Display, closing: ExitStack) -> None:
        self.out, self._plan, self._tally, self._display = out, plan, tally, display
        config = yaml_text.dump(plan.config.to_dict())
        self._exporter = closing.enter_context(Exporter(plan.config.metrics.host, plan.config.metrics.port))
        _claim(out, config)
        self._lines = closing.enter_context((out / "metrics.jsonl").open("w", encoding="utf-8", buffering=1))
        self._tensorboard = closing.enter_context(TensorBoard(out / "tensorboard"))
        self._exporter.show(tally.readings())
        self.summarize("running", None)

    def report(self) -> None:
        readings = self._tally.readings()
        values = flatten(readings)
        self._exporter.show(readings)
        self._lines.write(json.dumps({"time": round(time.time(), 3)} | values) + "\n")
        self._tensorboard.write(values, self._tally.env_steps)
        self._display.show(values, self._tally.bottleneck())
        publish(self.out / "metrics.prom", self._exporter.text())
        self.summarize("running", None)

    def summarize(self, status: str, reason: str | None) -> Result:
        tally = self._tally
        result = Result(
            self.out,
            status,
            reason,
            tally.env_steps,
            tally.updates,
            tally.seconds,
            tally.train_seconds,
            tally.best_return,
        )
        summary = {"format": FORMAT} | {
            name: value for name, value in asdict(result).items() if name != "out"
        }
        publish(self.out / "summary.json", json.dumps(summary, indent=2).encode() + b"\n")
        return result

    def save(self, which: str, weights: Weights, env_steps: int, eval_return: float | None = None) -> None:
        config = self._plan.config
        manifest = checkpoint.Manifest(
            spec=self._plan.spec,
            algo=config.algo.model_dump(mode="json"),
            env=yaml_text.dump(config.env.model_dump()),
            eval=config.eval,
            seed=config.seed,
            env_steps=env_steps,
            updates=weights.version,
            eval_return=eval_return,
        )
        checkpoint.save(self.out / "checkpoints" / which, manifest, weights)


def _claim(out: Path, config: str) -> None:
    """Creating config.yaml is atomic, so of two runs that name one folder, one is refused."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        if os.listdir(out):
            raise FileExistsError
        with (out / "config.yaml").open("x", encoding="utf-8") as file:
            file.write(config)
    except FileExistsError:
        raise ConfigError(
            f"{out} exists and is not an empty folder; a run never overwrites, so name another"
        ) from None
    except OSError as error:
        raise ConfigError(f"cannot write the run folder {out}: {error.strerror}") from None
