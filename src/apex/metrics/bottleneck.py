"""Names what a run waits for, and the key that relieves it."""

from collections.abc import Mapping

from apex.metrics.tally import Tally
from apex.plan.plan import Plan

_CHANGES = "(this changes learning)"


def bottleneck(plan: Plan, tally: Tally, values: Mapping[str, float]) -> str:
    config = plan.config
    rates = tally.rates
    if tally.waiting_for:
        return tally.waiting_for
    stored = tally.shards.live_stored
    if stored < config.replay.warmup and not rates["learner_updates_total"]:
        return f"waiting for workers to fill replay.warmup ({stored:,} of {config.replay.warmup:,} steps)"
    if not tally.updates:
        return "waiting for the first updates"
    collecting = rates["actors_busy_seconds_total"] / max(values["actors_alive"], 1)
    training = rates["learner_busy_seconds_total"]
    waiting = rates["learner_replay_wait_seconds_total"]
    if waiting > 0.3 * training > 0.3 * collecting:
        return f"replay ({waiting / training:.0%} of the learner's time): raise replay.shards"
    if not plan.flow.collects:
        return "the learner, which is all that an offline run has"
    if not plan.flow.is_paced:
        return "neither side waits for the other, since replay.samples_per_insert is null"
    busy = f"learner {min(training, 1):.0%} busy, workers {min(collecting, 1):.0%}"
    if plan.flow.advice_when_idle and max(collecting, training) < 0.5:
        return f"each side waits for the other ({busy}): {plan.flow.advice_when_idle} {_CHANGES}"
    if collecting > training:
        return f"workers ({busy}): raise actors.count or actors.envs"
    return f"learner ({busy}): lower {plan.flow.lighter_learning} {_CHANGES}"
