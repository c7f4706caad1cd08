"""Names what a run waits for, and the key that relieves it."""

import math
from collections.abc import Mapping

from apex.metrics.counters import Counters
from apex.plan.plan import Plan

_CHANGES = "(this changes learning)"
# Threads are advised only if an environment's step waits for this many seconds, and this share of its time.
_LEAST_WAIT = 0.001
_LEAST_SHARE = 1 / 3
_SHORT_GPU_STEP = 0.005  # A gradient step of fewer seconds hardly uses a GPU. This is an estimate.
_LONG_CPU_STEP = 0.05  # A gradient step of more seconds is worth splitting among learners.
_BUSY = 0.8  # The share of its time from which a side counts as fully used.
_OTHER_CORES = 1  # The driver, the shards and Ray use about this many.


def bottleneck(plan: Plan, counters: Counters, values: Mapping[str, float]) -> str:
    config = plan.config
    rates = counters.rates
    if counters.waiting_for:
        return counters.waiting_for
    stored = counters.shards.live_stored
    if stored < config.replay.warmup and not rates["learner_updates_total"]:
        line = f"waiting for workers to fill replay.warmup ({stored:,} of {config.replay.warmup:,} steps)"
        return f"{line}: {advice}" if (advice := _advice_on_waiting(plan, rates)) else line
    if not counters.updates:
        return "waiting for the first updates"
    collecting = rates["actors_busy_seconds_total"] / max(values["actors_alive"], 1)
    training = rates["learner_busy_seconds_total"]
    waiting = rates["learner_replay_wait_seconds_total"]
    if waiting > 0.3 * training > 0.3 * collecting:
        return f"replay ({waiting / training:.0%} of the learner's time): raise replay.shards"
    if plan.cores.worker is None:
        return f"the learner, which is all that an offline run has{_advice_on_idle_hardware(plan, counters)}"
    if plan.cores.worker.outside and max(collecting, training) < _BUSY:
        return f"the simulators (learner {training:.0%} busy): connect more of them"
    if plan.cores.worker.outside and training >= _BUSY and config.flow.ratio and not config.outside.wait:
        return "the learner, which may fall behind replay.samples_per_insert: outside.wait=true holds that"
    if not plan.config.flow.is_paced:
        line = "neither side waits for the other, since replay.samples_per_insert is null"
        return f"{line}; {advice}" if (advice := _advice_on_waiting(plan, rates)) else line
    busy = f"learner {min(training, 1):.0%} busy, workers {min(collecting, 1):.0%}"
    if plan.config.flow.advice_when_idle and max(collecting, training) < 0.5:
        return f"each side waits for the other ({busy}): {plan.config.flow.advice_when_idle} {_CHANGES}"
    if collecting > training:
        return f"workers ({busy}): {_advice_on_waiting(plan, rates) or 'raise actors.count or actors.envs'}"
    lighter = f"lower {plan.config.flow.lighter_learning} {_CHANGES}"
    return f"learner ({busy}): {lighter}{_advice_on_idle_hardware(plan, counters)}"


def _advice_on_idle_hardware(plan: Plan, counters: Counters) -> str:
    """More learners pay only if a gradient step takes much longer than exchanging its gradients."""
    rates = counters.rates
    if counters.execution is None or not rates["learner_updates_total"]:
        return ""
    steps_per_update = plan.config.algo.gradient_steps(plan.config.learner.batch_size)
    step_seconds = rates["learner_busy_seconds_total"] / rates["learner_updates_total"] / steps_per_update
    larger_batch = f"raise {plan.config.algo.split_unit().key} {_CHANGES}"
    more_learners = "raise learner.count" + " (several run eagerly)" * counters.execution.compiled
    if plan.placement.is_local:
        return "; or, for the other cores, drop --local" if plan.placement.hardware.cores > 2 else ""
    if counters.execution.device != "cpu":
        idle = plan.placement.hardware.gpus - plan.counts.learners
        if step_seconds < _SHORT_GPU_STEP:
            return f"; or, since the GPU is hardly used, {larger_batch}"
        return f"; or, for the idle GPUs ({idle}), {more_learners}" if idle > 0 else ""
    used = (
        math.ceil(rates["actors_busy_seconds_total"])
        + plan.counts.learners * plan.cores.learner.threads
        + _OTHER_CORES
    )
    if (idle := plan.placement.hardware.cores - used) < max(plan.cores.learner.threads, 2):
        return ""
    remedy = more_learners if step_seconds > _LONG_CPU_STEP else larger_batch
    return f"; or, for the idle cores ({idle:,}), {remedy}"


def _advice_on_waiting(plan: Plan, rates: Mapping[str, float]) -> str | None:
    """`plan.env_wait` comes from timing a single step, so it counts only if the workers' pace agrees."""
    actors = plan.config.actors
    if plan.env_wait < _LEAST_WAIT or not rates["env_steps_total"]:
        return None
    step_seconds = actors.threads * rates["actors_busy_seconds_total"] / rates["env_steps_total"]
    if step_seconds < _LEAST_WAIT or plan.env_wait < _LEAST_SHARE * step_seconds:
        return None
    if actors.threads > 1:
        return "raise actors.threads" + " and actors.envs" * (actors.threads == actors.envs)
    if not (plan.cores.worker and plan.cores.worker.envs and plan.cores.worker.envs.can_use_threads):
        return None
    wait = f"a step waits {1000 * plan.env_wait:,.0f} ms"
    return f"{wait}; if the simulator is safe in threads, raise actors.threads"
