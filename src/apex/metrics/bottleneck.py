"""Names what a run waits for, and the key that relieves it."""

from collections.abc import Mapping

from apex.metrics.tally import Tally
from apex.plan.plan import Plan

_CHANGES = "(this changes learning)"
_LEAST_WAIT = 0.001  # Seconds a step. Below that, threads cost what they gain.
_LEAST_SHARE = 1 / 3  # Of a step's time.


def bottleneck(plan: Plan, tally: Tally, values: Mapping[str, float]) -> str:
    config = plan.config
    rates = tally.rates
    if tally.waiting_for:
        return tally.waiting_for
    stored = tally.shards.live_stored
    if stored < config.replay.warmup and not rates["learner_updates_total"]:
        line = f"waiting for workers to fill replay.warmup ({stored:,} of {config.replay.warmup:,} steps)"
        return f"{line}: {advice}" if (advice := _advice_on_waiting(plan, rates)) else line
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
        line = "neither side waits for the other, since replay.samples_per_insert is null"
        return f"{line}; {advice}" if (advice := _advice_on_waiting(plan, rates)) else line
    busy = f"learner {min(training, 1):.0%} busy, workers {min(collecting, 1):.0%}"
    if plan.flow.advice_when_idle and max(collecting, training) < 0.5:
        return f"each side waits for the other ({busy}): {plan.flow.advice_when_idle} {_CHANGES}"
    if collecting > training:
        return f"workers ({busy}): {_advice_on_waiting(plan, rates) or 'raise actors.count or actors.envs'}"
    return f"learner ({busy}): lower {plan.flow.lighter_learning} {_CHANGES}"


def _advice_on_waiting(plan: Plan, rates: Mapping[str, float]) -> str | None:
    """The check timed a single step, which may have been unlucky. So the workers' pace must bear it out."""
    actors = plan.config.actors
    if plan.env_wait < _LEAST_WAIT or not rates["env_steps_total"]:
        return None
    step_seconds = actors.threads * rates["actors_busy_seconds_total"] / rates["env_steps_total"]
    if step_seconds < _LEAST_WAIT or plan.env_wait < _LEAST_SHARE * step_seconds:
        return None
    if actors.threads > 1:
        return "raise actors.threads" + " and actors.envs" * (actors.threads == actors.envs)
    if not plan.envs or not plan.envs.can_use_threads:
        return None
    wait = f"a step waits {1000 * plan.env_wait:,.0f} ms"
    return f"{wait}; if the simulator is safe in threads, raise actors.threads"
