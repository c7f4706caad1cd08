"""The one table of metrics, behind Prometheus, TensorBoard, metrics.jsonl and the reference page."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

# A name that ends in _total is a counter; the others are gauges.
DEFINITIONS = {
    "apex_env_steps_total": "Environment steps taken for training.",
    "apex_env_steps_per_second": "The same, per second, lately.",
    "apex_episodes_total": "Training episodes finished.",
    "apex_episode_return": "Mean return of the last 100 training episodes, exploration included.",
    "apex_episode_length": "Mean length of the last 100 training episodes.",
    "apex_train_seconds": "Time since the first environment step.",
    "apex_restarts_total": "Processes replaced, by role. A fault ends the run, so this stays zero.",
    "apex_actors_alive": "Workers that are running.",
    "apex_actors_busy_seconds_total": "Time that workers spent collecting, summed over them.",
    "apex_actors_policy_lag": "Updates made between a worker getting weights and finishing with them.",
    "apex_actors_entropy": "SAC: the policy's entropy at the steps last added to replay.",
    "apex_eval_return": "Mean return of the last greedy evaluation.",
    "apex_eval_return_std": "Standard deviation of that evaluation's returns.",
    "apex_eval_env_steps": "Environment steps taken when that evaluation began.",
    "apex_eval_best_return": "The highest mean return of any evaluation.",
    "apex_learner_updates_total": "Updates made.",
    "apex_learner_updates_per_second": "The same, per second, lately.",
    "apex_learner_steps_trained_total": "Steps trained on, padding and burn-in aside.",
    "apex_learner_samples_per_insert": "Steps trained on per step collected after the warm-up.",
    "apex_learner_busy_seconds_total": "Time that the learner spent in its calls.",
    "apex_learner_replay_wait_seconds_total": "The part of that time spent waiting for samples.",
    "apex_learner_sample_lag": "Mean updates between a sampled step's action and training on it.",
    "apex_learner_effective_sample_share": "Prioritized: the weights' effective sample size, as a share.",
    "apex_learner_loss": "The loss; for SAC, that of the critics.",
    "apex_learner_q_mean": "Mean value of the sampled actions.",
    "apex_learner_actor_loss": "SAC: the actor's loss.",
    "apex_learner_entropy": "SAC: the policy's entropy at the steps that the actor trains on.",
    "apex_learner_sampled_entropy": "SAC: the policy's entropy at the steps that the critics train on.",
    "apex_learner_temperature": "SAC: the weight of the entropy bonus.",
    "apex_replay_steps_stored": "Steps in a shard.",
    "apex_replay_bytes": "Memory that those steps take.",
    "apex_replay_steps_added_total": "Steps added.",
    "apex_replay_steps_evicted_total": "Steps evicted to make room.",
    "apex_replay_steps_sampled_total": "Steps drawn, those that the learner has fetched ahead included.",
    "apex_replay_add_seconds_total": "Time spent adding.",
    "apex_replay_sample_seconds_total": "Time spent drawing.",
    "apex_replay_priority_mass": "Prioritized: the sum of priority ** alpha.",
    "apex_replay_priority_updates_total": "Prioritized: priorities updated.",
    "apex_replay_priority_updates_stale_total": "Prioritized: updates dropped because their step was gone.",
    "apex_replay_priority_update_seconds_total": "Prioritized: time spent updating priorities.",
}


@dataclass(frozen=True)
class Reading:
    """One series' value. A name outside the table is a metric of a user's algorithm."""

    name: str
    value: float
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def help(self) -> str:
        return DEFINITIONS.get(self.name, "Reported by the algorithm.")


def series_name(prefix: str, name: str) -> str:
    """A user's name for a metric, as a valid Prometheus one."""
    return prefix + re.sub(r"[^a-zA-Z0-9_]", "_", name)


def flatten(readings: Iterable[Reading]) -> dict[str, float]:
    """Values by short name (no `apex_`, no `_total`), summed over their labels."""
    values: dict[str, float] = {}
    for reading in readings:
        key = reading.name.removeprefix("apex_").removesuffix("_total")
        key = "updates" if key == "learner_updates" else key  # As in summary.json.
        values[key] = values.get(key, 0) + reading.value
    return values
