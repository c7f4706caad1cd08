"""A sweep, from its grid to its table."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

from apex.checkpoint.opponents import with_opponents
from apex.checkpoint.warm_start import read_warm_start
from apex.cluster import kept_code
from apex.cluster.capacity import read_capacity
from apex.config.layers import flatten
from apex.config.schema import Config
from apex.config.sources import Source
from apex.configure import configure
from apex.folder.report_file import newest_report
from apex.folder.run_folder import is_finished
from apex.outcome import Interrupted, RunError
from apex.plan.machine import Capacity
from apex.plan.plan import make_plan
from apex.plots.groups import dotted
from apex.runtime.private_ray import private_ray
from apex.runtime.signals import deferred_signals
from apex.sweeps.compare import compare, print_table
from apex.sweeps.folder import (
    SweepFolder,
    check_folder,
    has_unshared_runs,
    last_written,
    opened,
    under_earlier_names,
)
from apex.sweeps.grid import blaming_run, combinations, with_shared_episodes
from apex.sweeps.job import Ending, Job, attempt
from apex.sweeps.pool import Pool
from apex.sweeps.progress import Progress
from apex.sweeps.shares import private_cpus, shares
from apex.task.baselines import try_baselines
from apex.task.checks import check_task
from apex.task.look import Look
from apex_plumbing.sections import ConfigError


def sweep(
    source: Source,
    overrides: Mapping[str, Any],
    axes: Mapping[str, list[Any]],
    out: Path,
    *,
    local: bool,
    address: str | None,
) -> None:
    """Train every combination that `out` does not hold finished, and print the table.

    Raises:
        ConfigError: nothing was started.
        RunError: some runs failed. All the others have finished.
    """
    if local and address is not None:
        raise ConfigError("--local runs without Ray, so it takes no --address")
    with redirect_stdout(sys.stderr), ExitStack() as closing:  # An environment's prints are not the table.
        look = closing.enter_context(Look())
        configs = combinations(source, overrides, axes, look)
        is_chosen = (flatten(overrides) | dict(axes)).get("eval.seed", "auto") != "auto"
        if not (is_chosen or has_unshared_runs(out)):  # New runs must compare with those that have begun.
            configs = {name: with_shared_episodes(config) for name, config in configs.items()}
        configs = under_earlier_names(out, configs)
        if not local:
            _check_ports(configs)
        check_folder(out, configs, axes)
        # What was tried last comes last, so a run that takes this process with it holds up no other.
        names = sorted(configs, key=lambda name: last_written(out / name))
        left = {name: configs[name] for name in names if not is_finished(out / name)}
        cluster = None
        if address is not None and left:
            from apex.cluster.connection import connected

            closing.enter_context(connected(address, *left.values()))
            cluster = read_capacity()
            left = {name: _for_any_node(config, look) for name, config in left.items()}
        jobs = _jobs(left, look, local, cluster)
        look.close()
        folder = closing.enter_context(opened(out, configs))
        progress = Progress(out, len(configs), len(configs) - len(jobs))
        progress.say(f"{len(configs)} runs in {folder.path}, {len(jobs)} of them still to train")
        try:
            if local:
                _train_in_turn(jobs, folder, progress)
            elif jobs:
                _train_on_ray(jobs, folder, progress, cluster)
        except Interrupted:
            progress.say("interrupted; the same command goes on with the sweep")
            raise
    _conclude(out, configs, progress)


def _check_ports(configs: Mapping[str, Config]) -> None:
    for port, count in Counter(config.metrics.port for config in configs.values()).items():
        if port is not None and count > 1:
            raise ConfigError(
                f"metrics.port={port} cannot serve {count} runs at once; set it to null, or add --local"
            )


def _for_any_node(config: Config, look: Look) -> Config:
    """A node works in another folder than this process."""
    if config.init.run is None:
        return config
    return configure(config, {"init.run": str(Path(config.init.run).expanduser().absolute())}, look)


def _jobs(configs: Mapping[str, Config], look: Look, local: bool, cluster: Capacity | None) -> list[Job]:
    """Check each config as `apex train` would, but only once for all its seeds."""
    checked: dict[str, Job] = {}
    jobs = []
    for name, config in configs.items():
        settings = repr(dotted(config.to_dict()) | {"seed": None})
        if settings not in checked:
            with blaming_run(name):
                checked[settings] = _job(name, config, look, local, cluster)
        jobs.append(replace(checked[settings], name=name, config=config))
    return jobs


def _job(name: str, config: Config, look: Look, local: bool, cluster: Capacity | None) -> Job:
    count = config.actors.count
    workers = 0 if local or count == "auto" or count == 1 else count
    fitted, task = check_task(config, look)
    task = with_opponents(fitted, task)
    try_baselines(fitted.eval.baselines, fitted, task.eval_envs, task.roster)
    read_warm_start(fitted, task)
    plan = make_plan(fitted, task, local=not workers, cluster=cluster)
    return Job(
        name, config, workers, workers + plan.cores.learner.threads, plan.placement.memory, plan.deadlines
    )


def _train_in_turn(jobs: Sequence[Job], folder: SweepFolder, progress: Progress) -> None:
    if any(job.config.actors.count not in ("auto", 0, 1) for job in jobs):
        progress.say("with --local, the workers of a run take turns in this process")
    for job in jobs:
        try:
            progress.started(job, folder.make_room(job.name))
        except (ConfigError, OSError) as error:
            progress.ended(job, Ending("failed", str(error)))
        else:
            progress.ended(job, attempt(job, folder.path / job.name))


def _train_on_ray(
    jobs: Sequence[Job], folder: SweepFolder, progress: Progress, cluster: Capacity | None
) -> None:
    with ExitStack() as closing:
        check = closing.enter_context(deferred_signals())
        if cluster is None:
            closing.enter_context(private_ray(private_cpus(jobs), folder.path / "ray.log"))
        else:
            closing.callback(_keep_code, jobs, folder)
        capacity = cluster or read_capacity()
        for share in shares(jobs, capacity):
            how = "on Ray, with their workers" if share.jobs[0].workers else "each in one process"
            gpu = " with a GPU" if share.gpus else ""
            progress.say(f"{len(share.jobs)} to train {how}{gpu}, up to {share.count} at once")
            Pool(share, folder, progress, check, capacity.autoscaled).run()


def _keep_code(jobs: Sequence[Job], folder: SweepFolder) -> None:
    """As a run on a cluster does by itself, unless it is in local mode."""
    for job in jobs:
        if (folder.path / job.name).is_dir():
            kept_code.keep(folder.path / job.name, job.config.to_dict())


def _conclude(out: Path, configs: Mapping[str, Config], progress: Progress) -> None:
    failures = progress.failures
    finished = [out / name for name in configs if name not in failures]
    if scored := [run for run in finished if "eval_return" in (newest_report(run) or {})]:
        print_table(compare(scored))
    if failures:
        causes = "".join(f"\n  {name}: {cause}" for name, cause in failures.items())
        raise RunError(
            f"{len(failures)} of {len(configs)} runs failed; the same command tries them again{causes}"
        )
