"""One run, from its config or its checkpoint to its result."""

import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from apex.checkpoint.folder import Saved, remove_leftovers, what_is_on_disk
from apex.checkpoint.opponent_runs import OpponentRuns
from apex.checkpoint.opponents import with_opponents
from apex.checkpoint.resumption import Resumption, read_config, read_resumption
from apex.checkpoint.warm_start import WarmStart, read_warm_start
from apex.cluster import kept_code
from apex.cluster.capacity import read_capacity
from apex.config.layers import dotted_keys
from apex.config.schema import Config
from apex.config.sources import Source, blaming_lines
from apex.configure import configure
from apex.folder.checkpoint_paths import find
from apex.folder.run_folder import check_resumable, claimed, folder_for
from apex.metrics.counters import Counters
from apex.outcome import Interrupted, Result, RunError
from apex.outside.relay import Relay
from apex.plan.description import details, headline
from apex.plan.plan import make_plan
from apex.reporting.display import Display
from apex.reporting.prometheus import Exporter
from apex.reporting.records import Records
from apex.run.callbacks import Run
from apex.run.loop import Loop
from apex.runtime.inline import inline_runtime
from apex.runtime.interface import Runtime
from apex.runtime.ray_runtime import ray_runtime
from apex.runtime.signals import deferred_signals
from apex.task.baselines import try_baselines
from apex.task.checks import check_task
from apex.task.look import Look
from apex_plumbing import clock
from apex_plumbing.sections import ConfigError


def train(
    config: Source = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    out: str | os.PathLike[str] | None = None,
    local: bool = False,
    address: str | None = None,
    quiet: bool = False,
    callbacks: Sequence[Callable[[Run], object]] | None = None,
) -> Result:
    """Train until a stop condition is met.

    Args:
        config: a preset's name, the path of a YAML file, a `Config`, or None.
        overrides: settings such as `{"replay.prioritized": False}`.
        out: the run folder, which must be new or empty. By default, one is made under `runs/`.
        local: run in this process, without Ray. The same seed then gives the same weights.
        address: that of a running cluster. By default, the Ray that this process is connected to, or
            else a private one.
        quiet: show no progress.
        callbacks: functions that get the run after each report. They replace the config's `callbacks`.

    Raises:
        ConfigError: nothing was started.
        RunError: the run failed, and its last good checkpoint is kept.
        KeyboardInterrupt: SIGINT or SIGTERM stopped the run, after a checkpoint.
    """
    started = clock.now()
    with Look() as look:
        decided = configure(config, _with_callbacks(overrides, callbacks), look)
        with folder_for(out, decided.task_name) as folder, blaming_lines(config, overrides or {}):
            return _run(decided, look, folder, started, None, local=local, address=address, quiet=quiet)


def resume(
    run: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    *,
    local: bool = False,
    address: str | None = None,
    quiet: bool = False,
    callbacks: Sequence[Callable[[Run], object]] | None = None,
) -> Result:
    """Go on with a run from its latest checkpoint, in its own folder. The arguments are those of `train`.

    `overrides` may change the stop, the sizes and the rates, but not the networks or the spaces.
    """
    started = clock.now()
    folder = Path(run)
    check_resumable(folder)
    with kept_code.importable(folder), Look() as look:
        config = read_config(folder, _with_callbacks(overrides, callbacks))
        return _run(
            config,
            look,
            folder,
            started,
            dotted_keys(overrides or {}),
            local=local,
            address=address,
            quiet=quiet,
        )


def _with_callbacks(overrides: Mapping[str, Any] | None, callbacks: Any) -> dict[str, Any]:
    return {**(overrides or {})} | ({} if callbacks is None else {"callbacks": callbacks})


def _run(
    config: Config,
    look: Look,
    folder: Path,
    started: float,
    resumed_with: Mapping[str, Any] | None,
    *,
    local: bool,
    address: str | None,
    quiet: bool,
) -> Result:
    """`resumed_with` holds the overrides of a resume, and is None for a new run."""
    if local and address is not None:
        raise ConfigError("--local runs without Ray, so it takes no --address")
    with ExitStack() as closing:
        origin: Resumption | WarmStart | None
        if resumed_with is None:
            opponents = OpponentRuns()
            with look:
                config, task = check_task(config, look)
            task = with_opponents(config, task, opponents)
            origin = read_warm_start(config, task)
        else:
            # The lock comes first, since building an environment might disturb the live run's.
            closing.enter_context(claimed(folder, new=False))
            saved = Saved(find(folder, "latest"))
            opponents = OpponentRuns.of(saved.folder, saved.manifest, given_again=resumed_with)
            with look:
                config, task = check_task(config, look, saved.manifest.roster)
            task = with_opponents(config, task, opponents)
            origin = read_resumption(saved, config, task, opponents.used)
            for which in "latest", "best":  # Before anything is written, since the disk may be full.
                remove_leftovers(folder / "checkpoints" / which)
        scored = origin.baselines if isinstance(origin, Resumption) else {}
        unscored = [name for name in config.eval.baselines if name not in scored]
        try_baselines(unscored, config, task.eval_envs, task.roster)
        check = closing.enter_context(deferred_signals())
        if address is not None:
            from apex.cluster.connection import connected

            closing.enter_context(connected(address, config))
        on_cluster = not local and "ray" in sys.modules and sys.modules["ray"].is_initialized()
        plan = make_plan(config, task, local, read_capacity() if on_cluster else None, check)
        exporter = closing.enter_context(Exporter(config.metrics.host, config.metrics.port))
        relay = None
        if plan.cores.worker and plan.cores.worker.outside:
            relay = closing.enter_context(Relay(plan.cores.worker.outside, config.outside.port))
        counters = Counters(plan.config, plan.roster, plan.capacities, started)
        display = Display(plan.config, quiet)
        closing.callback((records := Records(plan, folder, counters, display, exporter)).close)
        if resumed_with is None:
            closing.enter_context(claimed(folder, new=True))
            records.open()
        display.say(headline(plan), "bold")
        for line in details(plan, folder):
            display.say(line)
        closing.enter_context(display)
        runtime: AbstractContextManager[Runtime] = (
            inline_runtime(plan) if local else ray_runtime(plan, folder / "ray.log")
        )
        loop = None
        try:
            loop = Loop(
                plan, closing.enter_context(runtime), counters, records, check, opponents, origin, relay
            )
            closing.callback(loop.close)
            result = records.result("finished", loop.run())
            records.summarize(result)
        except (Exception, Interrupted) as error:
            counters.count("learner_not_finite_total", int(isinstance(error.__cause__, FloatingPointError)))
            _wind_up(error, loop, records)
            if not isinstance(error, Interrupted):
                exporter.linger()
            if isinstance(error, RunError | ConfigError | Interrupted):
                raise
            raise RunError(f"{type(error).__name__}: {error}") from error
        display.close(result, what_is_on_disk(result))
        return result


def _wind_up(error: BaseException, loop: Loop | None, records: Records) -> None:
    """Save and report what can be. A full disk must not hide the run's own error."""
    try:
        if loop is not None and not (isinstance(error, Interrupted) and error.repeated):
            loop.save_in_trouble(error)
    except (Exception, Interrupted) as trouble:
        records.display.say(f"the last save was cut short: {trouble!r:.300}", "yellow")
    if loop is None and not records.is_open:  # A resume that never began leaves the run as it was.
        return
    with suppress(OSError):
        records.report()
    if isinstance(error, Interrupted):
        result = records.result("interrupted", signal.Signals(error.signal).name)
    else:
        result = records.result("failed", str(error))
    with suppress(OSError):
        records.summarize(result)
    records.display.close(result, what_is_on_disk(result))
