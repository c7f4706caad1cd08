"""Tells the user what a resume has restored, and what it has not."""

from apex.checkpoint.replay_transfer import Restored
from apex.checkpoint.resumption import Resumption
from apex.config.schema import Config
from apex.metrics.shard_totals import ShardTotals


def resume_summary(
    resumption: Resumption, replay: Restored, shards: ShardTotals, config: Config
) -> list[str]:
    manifest = resumption.saved.manifest
    lines = [
        f"resumed at {manifest.env_steps:,} steps and {manifest.updates:,} updates",
        f"restored: {'; '.join(_restored(resumption, replay, shards, config))}",
    ]
    if missing := _not_restored(resumption):
        lines.append(f"not restored: {'; '.join(missing)}")
    return lines


def _restored(resumption: Resumption, replay: Restored, shards: ShardTotals, config: Config) -> list[str]:
    training = resumption.training
    parts = dict.fromkeys(
        name.partition("/")[0] for part in resumption.states.values() for name in part.state
    )
    found = ["weights, normalisers, counters and schedules", f"the algorithm's {', '.join(parts)}"]
    recorded = shards.by_policy(["replay_recorded_steps_stored"]).total()
    if resumption.replay is not None:
        priorities = ", with their priorities" if replay.has_priorities and config.replay.prioritized else ""
        found.append(f"{shards.stored - recorded:,} of replay's {replay.steps:,} steps{priorities}")
    if recorded:
        found.append(f"the dataset's {recorded:,} steps, read again")
    if versions := len(training.pool.versions):
        kept = min(versions, config.agents.past_versions) if config.agents.past else versions
        found.append(f"{kept} past versions, and the rating")
    if calls := sum(call.arguments is not None for call in training.callbacks.env_calls):
        found.append(f"{calls:,} calls of the environments")
    if training.callbacks.state != "{}":
        found.append("run.state")
    return found


def _not_restored(resumption: Resumption) -> list[str]:
    has_played = bool(resumption.saved.manifest.env_steps)
    problems = {"replay": resumption.replay_problem} if has_played else {}
    if resumption.best_problem:
        problems["the best score"] = (
            f"{resumption.best_problem}, so the next evaluated agent becomes the best"
        )
    for call in resumption.training.callbacks.env_calls:
        if call.arguments is None:
            problems[f"calls of {call.method!r}"] = "their arguments were Python objects, or held a secret"
    missing = [f"{name} ({problem})" for name, problem in problems.items() if problem]
    return [*missing, "unfinished episodes, since the environments start anew"] if has_played else missing
