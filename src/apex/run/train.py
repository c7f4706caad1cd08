"""One run, from its config to its result."""

import os
import re
import signal
import time
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from apex.config.layers import Source, load_config
from apex.config.schema import FaultSettings
from apex.metrics.display import Display
from apex.metrics.tally import Tally
from apex.run.inline import inline_runtime
from apex.run.loop import Loop
from apex.run.outcome import Interrupted, Result, RunError
from apex.run.plan import Plan, make_plan
from apex.run.ray_runtime import ray_runtime
from apex.run.records import Records
from apex.run.runtime import Runtime
from apex.run.signals import deferred_signals
from replay_service.settings import ConfigError


def train(
    config: Source = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    quiet: bool = False,
) -> Result:
    """Train until a stop condition is met.

    Args:
        config: a preset's name, the path of a YAML file, a `Config`, or None.
        overrides: settings such as `{"replay.prioritized": False}`.
        out: the run folder, which must be new or empty. By default, one is made under `runs/`.
        local: run in this process, without Ray. The same seed then gives the same weights.
        quiet: show no progress.

    Raises:
        ConfigError: nothing was started.
        RunError: the run failed, after saving its last good agent.
        KeyboardInterrupt: SIGINT or SIGTERM stopped the run, after saving its agent.
    """
    started = time.monotonic()
    plan = make_plan(load_config(config, overrides), local)
    if local and plan.config.faults != FaultSettings():
        warnings.warn(
            "faults.deadline_seconds has no effect in local mode, where no call can be abandoned",
            stacklevel=2,
        )
    folder = Path(out) if out is not None else _new_folder(plan)
    tally, display = Tally(plan, started), Display(plan, folder, local, quiet)
    with ExitStack() as closing:
        check = closing.enter_context(deferred_signals())
        records = Records(plan, folder, tally, display, closing)
        closing.enter_context(display)
        runtime: AbstractContextManager[Runtime] = (
            inline_runtime(plan.threads) if local else ray_runtime(plan, folder / "ray.log")
        )
        loop = None
        try:
            loop = Loop(plan, closing.enter_context(runtime), tally, records, check)
            reason = loop.run()
            loop.save_latest()
        except (Exception, Interrupted) as error:
            with suppress(Exception):  # The weights may have gone with the learner, or the disk be full.
                if loop is not None:
                    loop.save_latest()
            with suppress(OSError):
                records.report()
                if isinstance(error, Interrupted):
                    display.close(records.summarize("interrupted", signal.Signals(error.signal).name))
                else:
                    display.close(records.summarize("failed", str(error)))
            if isinstance(error, RunError | ConfigError | Interrupted):
                raise
            raise RunError(f"{type(error).__name__}: {error}") from error
        result = records.summarize("finished", reason)
        display.close(result)
        return result


def _new_folder(plan: Plan) -> Path:
    name = re.sub(r"[^\w.-]+", "-", plan.config.env.id.rpartition(":")[2])
    folder = Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
    return folder.with_name(f"{folder.name}-{os.getpid()}") if folder.exists() else folder
