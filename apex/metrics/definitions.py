"""The one table of metrics, behind Prometheus, TensorBoard, metrics.jsonl and the reference page.

`python -m apex.metrics.definitions` prints that page's tables.
"""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from replay_service.data.origin import Origin
from replay_service.stats.series import BUCKETS

EPISODE_INFO = "episode_info_"
EVAL_INFO = "eval_info_"
LIMIT = "limit_"
COST_MEAN = "cost_"
EVAL_COST = "eval_cost_"
MULTIPLIER = "learner_multiplier_"

OUTSIDE_COUNTS = {
    "connections": "Connections that [outside simulators](outside.md) have opened.",
    "refused": "Those refused for their token, Host or Origin, or for a worker's limit.",
    "bad_messages": "Their messages that were not valid.",
    "episodes_cut": "Their episodes that a bad message or a lost connection ended.",
    "steps_corrected": "Their steps in which another action was taken than the reply's.",
    "steps_dropped": "Their steps that were answered and not kept: the run was stuck, or had just stopped.",
}

# A name that ends in _total is a counter, one in BUCKETS a histogram, and the others are gauges.
_RUN = {
    "env_steps_total": "Environment steps taken for training.",
    "env_steps_per_second": "The same, per second, lately.",
    "agent_steps_total": "The actions that agents took in them.",
    "episodes_total": "Training episodes finished.",
    "episodes_rewarded_total": "Those in which some agent's return was not zero.",
    "episode_return": "Mean return of the last 100 training episodes, exploration included.",
    "episode_length": "Mean length of the last 100 training episodes.",
    "episode_info_NAME": "Mean of `info[NAME]` at the end of the last 100 training episodes that had it.",
    "limit_NAME": "The limit that `constraints` sets on the cost NAME.",
    "cost_NAME": "Mean sum of that cost in the latest greedy training episodes.",
    "train_seconds": "Time spent since the first environment step; offline, since the first update.",
    "restarts_total": "Processes replaced, by `role`.",
    "checkpoints_total": "Checkpoints written from which the run can resume.",
    "findings": "One for each `kind` of [finding](not-learning.md) that holds now, and zero for the others.",
    "eval_return": "Mean return of the last greedy evaluation.",
    "eval_return_std": "Standard deviation of that evaluation's returns.",
    "eval_shared_return": "Its mean return on the episodes of `eval.seed`, before any confirmation.",
    "eval_agent_return": "Each `agent`'s own mean return in that evaluation.",
    "eval_info_NAME": "Mean of `info[NAME]` at the end of that evaluation's episodes.",
    "eval_cost_NAME": "Mean sum of the cost NAME in that evaluation's episodes.",
    "eval_env_steps": "Environment steps taken when that evaluation began.",
    "eval_updates": "Updates made when that evaluation began.",
    "eval_best_return": "The best agent's mean return: without `eval.metric`, the highest so far.",
    "eval_best_metric": "The best agent's mean of `eval.metric`.",
    "eval_best_excess": "How far the best agent is over its limits, as shares of them; zero if within all.",
    "outside_simulators": "Outside simulators that are connected now.",
    **{f"outside_{name}_total": text for name, text in OUTSIDE_COUNTS.items()},
    "pool_versions": "The past versions that are kept, under `agents.past`.",
    "pool_rating": "The learner's Elo rating, from its training games against them. The first has 0.",
    "actors_alive": "Workers that are running.",
    "learners_alive": "Learners that are running.",
    "actors_wanted": "Workers that should be running.",
    "actors_busy_seconds_total": "Time that workers spent collecting, summed over them.",
    "actors_policy_lag": "Updates made between a worker getting weights and finishing with them.",
    "actors_epsilon": "`algo.epsilon` now, under a schedule.",
    "actors_share_narrow": "The share of environments that [explore](exploration.md) near the agent's play.",
    "actors_share_wide": "The share that take mostly random actions.",
    "actors_share_deep": "The share that follow a member of deep exploration.",
    "actors_stalled": "One while returns have not risen for long, which turns deep exploration on.",
    "replay_beta": "`replay.beta` now, under a schedule.",
    "learner_updates_total": "Updates made. One update trains every policy that has a batch.",
    "learner_updates_per_second": "The same, per second, lately.",
    "learner_steps_trained_total": "Steps trained on, padding and burn-in aside.",
    "learner_steps_due_total": "Steps collected outside warm-ups, which earn training.",
    "learner_samples_per_insert": "The first of those two over the second.",
    "learner_samples_per_insert_target": "`replay.samples_per_insert`, if it applies.",
    "learner_busy_seconds_total": "Time that the learner spent in its calls.",
    "learner_replay_wait_seconds_total": "The part of that time spent waiting for samples.",
    "learner_not_finite_total": "One once a loss or a weight was not finite, which ends the run.",
}
_ALGORITHM = {
    "learner_loss": "The loss; for SAC and XQC, that of the critics.",
    "learner_lr": "The step size, under a schedule.",
    "learner_multiplier_NAME": "The reward that is taken off now for each unit of the cost NAME.",
    "learner_q_mean": "Mean value of the sampled actions.",
    "learner_wild_rewards": "The rewards that are capped now, since they lie far beyond all others.",
    "learner_members_loss": "Deep exploration: the members' loss.",
    "learner_members_spread": "Deep exploration: how far the members' values of sampled actions differ.",
    "learner_share_outside_bins": "XQC: the share of the targets' mass that lies beyond the critics' bins.",
    "learner_entropy": "SAC, XQC, PPO: the policy's entropy at the steps that the actor trains on.",
    "learner_actor_loss": "SAC, XQC: the actor's loss.",
    "learner_sampled_entropy": "SAC: the policy's entropy at the steps that the critics train on.",
    "learner_temperature": "SAC, XQC: the weight of the entropy bonus.",
    "actors_entropy": "SAC, XQC: the policy's entropy at the steps last added to replay.",
    "learner_kl": "PPO: how far an update has moved the policy, as KL divergence, over its last epoch.",
    "learner_clip_fraction": "PPO: the share of steps that `algo.clip` left no gradient in that epoch.",
    "learner_capped_share": "PPO: the share of steps whose ratio `algo.rho_clip` or `algo.c_clip` capped.",
    "learner_explained_variance": "PPO: the share of the value targets' variance that the critic foresaw.",
    "learner_value_mean": "PPO: mean value of the batch's states.",
    "learner_steps_dropped_total": "PPO: steps older than `algo.max_lag`, greedy or corrected.",
}
_STATES = {"added_total": "added", "evicted_total": "evicted", "stored": "stored"}
_STOCK = {
    "steps": "Agents' steps {}.",
    "live_steps": "Steps {} that workers took.",
    "recorded_steps": "Steps {} that came from a dataset.",
    "relabelled_steps": "Steps {} that hindsight gave another goal.",
    "env_steps": "Environment steps {} in which the policy acted.",
    "episodes": "Episodes {} in which the policy acted.",
    "agent_steps": "One `agent`'s steps {}.",
    "agent_episodes": "One `agent`'s lives {}.",
    "buffer_env_steps": "Environment steps {}, over all policies.",
    "buffer_episodes": "Episodes {}, over all policies.",
}
_SHARD = {
    **{
        f"replay_{name}_{suffix}": text.format(state)
        for name, text in _STOCK.items()
        for suffix, state in _STATES.items()
    },
    "replay_steps_sampled_total": "Steps drawn, those that the learner has fetched ahead included.",
    "replay_agent_steps_sampled_total": "The same, for one `agent`.",
    "replay_steps_evicted_unseen_total": "Steps evicted without ever being drawn.",
    "replay_agent_steps_evicted_unseen_total": "The same, for one `agent`.",
    "replay_steps_lost_total": "Live steps lost on their way, or with a shard, which count as evicted too.",
    "replay_steps_crowded_out_total": "With `replay.compress`: steps evicted early, for lack of memory.",
    "replay_capacity_steps": "The steps that a shard can hold, over all policies.",
    "replay_largest_reward": "The size of the largest reward in the shard so far, after `algo.reward_clip`.",
    "replay_bytes": "Memory that the stored steps take.",
    "replay_add_seconds_total": "Time spent adding.",
    "replay_sample_seconds_total": "Time spent drawing.",
    "replay_priority_mass": "Prioritized: the sum of priority ** alpha.",
    "replay_priority_mass_share": "Prioritized: the shard's share of that sum over all shards.",
    "replay_priority_updates_total": "Prioritized: priorities updated.",
    "replay_priority_updates_stale_total": "Prioritized: updates dropped because their step was gone.",
    "replay_priority_update_seconds_total": "Prioritized: time spent updating priorities.",
}
_BATCHES = {
    "replay_batches_total": "Batches fetched.",
    "replay_batch_steps_total": "Steps in them.",
    **{f"replay_batch_{origin.label}_steps_total": f"The {origin.label} steps in them." for origin in Origin},
    "replay_batch_distinct_steps_total": "Distinct steps in each batch, summed over batches.",
    "replay_batch_distinct_env_steps_total": "The same for environment steps, whoever's were drawn.",
    "replay_batch_distinct_episodes_total": "The same for episodes.",
    "replay_batch_resampled_steps_total": "Steps in batches that had been drawn before.",
    "replay_batch_n_step_total": "The rewards that each step's return really sums, summed over steps.",
    "replay_batch_effective_share_total": "Prioritized: each batch's effective sample share, summed.",
    **{
        f"replay_agent_batch_{name}_total": f"As `apex_replay_batch_{name}_total`, for one `agent`."
        for name in ("steps", "distinct_steps", "distinct_episodes", "resampled_steps", "n_step")
    },
    "replay_buffer_batches_total": "Batches fetched, with all policies' batches of one update taken as one.",
    "replay_buffer_batch_distinct_env_steps_total": "Distinct environment steps in each of those, summed.",
    "replay_buffer_batch_distinct_episodes_total": "The same for episodes.",
    "replay_buffer_batch_effective_share_total": "Prioritized: their policies' mean effective share, summed.",
    "replay_sample_age": "Histogram: how many newer items a sample's shard held.",
    "replay_sample_lag": "Histogram: updates between a step's action and training on it.",
    "replay_sample_draws": "Histogram: how often a sample had been drawn before.",
    "replay_priority": "Prioritized: a histogram of the priorities that training gave back.",
    "replay_priority_squares_total": "Prioritized: the sum of their squares.",
}
SECTIONS = {
    "The run": _RUN,
    "Algorithms, by `policy`": _ALGORITHM,
    "Replay, by `shard` and `policy`": _SHARD,
    "Batches, by `policy`": _BATCHES,
}
DEFINITIONS = {name: text for section in SECTIONS.values() for name, text in section.items()}


class Mean(NamedTuple):
    """A mean over the window. `of` computes it from how much each counter, by short name, grew there."""

    help: str
    of: Callable[[Mapping[str, float]], float]


def _ratio(text: str, amount: str, count: str) -> Mean:
    return Mean(text, lambda grown: grown[f"replay_{amount}"] / grown[f"replay_{count}"])


def _duplicates(grown: Mapping[str, float]) -> float:
    return (grown["replay_batch_steps"] - grown["replay_batch_distinct_steps"]) / grown["replay_batches"]


def _priority_std(grown: Mapping[str, float]) -> float:
    mean, square = (
        grown[f"replay_priority_{name}"] / grown["replay_priority_count"] for name in ("sum", "squares")
    )
    return max(square - mean**2, 0) ** 0.5


MEANS = {
    "replay_steps_per_batch": _ratio("Steps in a batch.", "batch_steps", "batches"),
    "replay_distinct_steps_per_batch": _ratio("Distinct steps.", "batch_distinct_steps", "batches"),
    "replay_duplicates_per_batch": Mean("Steps that repeat another of their batch.", _duplicates),
    "replay_distinct_env_steps_per_batch": _ratio(
        "Distinct environment steps.", "batch_distinct_env_steps", "batches"
    ),
    "replay_distinct_episodes_per_batch": _ratio("Distinct episodes.", "batch_distinct_episodes", "batches"),
    "replay_utilisation": _ratio("Distinct steps over steps drawn.", "batch_distinct_steps", "batch_steps"),
    **{
        f"replay_{origin.label}_share": _ratio(
            f"The share of a batch that is {origin.label}.", f"batch_{origin.label}_steps", "batch_steps"
        )
        for origin in Origin
    },
    "replay_n_step": _ratio("The actual n-step.", "batch_n_step", "batch_steps"),
    "replay_resampled_share": _ratio("The share drawn before.", "batch_resampled_steps", "batch_steps"),
    "replay_sample_draws": _ratio("A sample's earlier draws.", "sample_draws_sum", "sample_draws_count"),
    "replay_sample_age": _ratio("A sample's age, in newer items.", "sample_age_sum", "sample_age_count"),
    "replay_sample_lag": _ratio("A step's policy lag, in updates.", "sample_lag_sum", "sample_lag_count"),
    "replay_effective_sample_share": _ratio(
        "Prioritized: the weights' effective sample size, (sum w)^2 / sum w^2, over the batch's size.",
        "batch_effective_share",
        "batches",
    ),
    "replay_priority_mean": _ratio("Prioritized: the mean new priority.", "priority_sum", "priority_count"),
    "replay_priority_std": Mean("Prioritized: their standard deviation.", _priority_std),
}
LIFETIME_MEANS = {
    "replay_evicted_unseen_share": _ratio(
        "Of all steps evicted so far, the share never drawn.", "steps_evicted_unseen", "steps_evicted"
    )
}


def family_of(name: str) -> tuple[str, str]:
    """A series' name as the table has it, and its Prometheus type."""
    if (stem := name.rpartition("_")[0]) in BUCKETS and name.endswith(("_bucket", "_sum", "_count")):
        return stem, "histogram"
    return name, "counter" if name.endswith("_total") else "gauge"


def description_of(family: str) -> str:
    for prefix in EPISODE_INFO, EVAL_INFO, LIMIT, COST_MEAN, EVAL_COST, MULTIPLIER:
        if family.startswith(prefix):
            return DEFINITIONS[prefix + "NAME"]
    return DEFINITIONS.get(family, "Reported by the algorithm.")


def series_name(prefix: str, name: str) -> str:
    """Turn a name that an algorithm or an environment chose into a valid name for a Prometheus gauge."""
    return re.sub(r"[^a-zA-Z0-9_]", "_", prefix + name).removesuffix("_total")


def reference() -> str:
    tables = {
        title: {f"apex_{name}": text for name, text in rows.items()} for title, rows in SECTIONS.items()
    }
    tables["Means over the window"] = {name: mean.help for name, mean in (MEANS | LIFETIME_MEANS).items()}
    return "\n".join(
        f"## {title}\n\n| Name | Meaning |\n|---|---|\n"
        + "".join(f"| `{name}` | {text} |\n" for name, text in rows.items())
        for title, rows in tables.items()
    )


if __name__ == "__main__":
    print(reference(), end="")
