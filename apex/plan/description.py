"""The lines with which a run introduces itself."""

from pathlib import Path

from apex.config.schema import Config
from apex.plan.plan import Plan
from apex_plumbing.printable import one_line


def headline(plan: Plan) -> str:
    config = plan.config
    stops = " or ".join(f"stop.{key}={value:,.10g}" for key, value in config.stop if value is not None)
    task = one_line(f"{config.algo.name} on {_source(config)}")
    is_local, cluster, *_ = plan.placement
    where = "in one process" if is_local else "on a cluster" if cluster else "on Ray"
    return f"{task}, {where}, until {stops}"


def details(plan: Plan, folder: Path) -> list[str]:
    config = plan.config
    shards = f"{config.flow} shards: {len(plan.cores.shards)}"
    lines = [f"{_workers(plan)}; {shards}; run folder: {one_line(folder)}"]
    if plan.recordings:
        dataset = plan.recordings.dataset
        lines.append(
            f"dataset: {one_line(dataset.path)}; episodes: {dataset.episodes:,}, steps: {dataset.steps:,}, "
            f"mean return: {plan.recordings.mean_return:,.5g}; {config.data.share:.0%} of each batch"
        )
    if plan.cores.worker and (hindsight := plan.cores.worker.hindsight):
        lines.append(f"hindsight: {hindsight.share:.0%} of replay has relabelled goals")
    if len(plan.roster.names) > 1:
        teams = (f"{policy!r}: {_some(agents)}" for policy, agents in plan.roster.agents.items())
        lines.append(f"policies: {'; '.join(teams)}")
    if config.metrics.port is not None:
        lines.append(f"metrics: http://{config.metrics.host}:{config.metrics.port}/metrics")
    return lines


def _source(config: Config) -> str:
    return (
        f"simulators at ws://{config.outside.address}/"
        if config.outside.address
        else config.env.id or "a dataset"
    )


def _workers(plan: Plan) -> str:
    if plan.cores.worker is None:
        return "offline" if plan.cores.evaluator else "offline, with no evaluations"
    counts = plan.counts
    actors = plan.config.actors
    first = f"{counts.first_workers} to " if counts.first_workers < counts.workers else ""
    if plan.cores.worker.outside:
        return f"workers: {first}{counts.workers}"
    threads = f" in {actors.threads} threads" if actors.threads > 1 else ""
    return f"workers: {first}{counts.workers} x {actors.envs} environments{threads}"


def _some(agents: tuple[str, ...]) -> str:
    return ", ".join(map(repr, agents[:4])) + (f" and {len(agents) - 4} more" if len(agents) > 4 else "")
