"""A report's headline figures as text, for the display and for `apex status`."""

import re
from collections.abc import Mapping

from actors.envs.reading.info_values import OUTCOME_KEYS, SUCCESS_KEYS
from apex.metrics.definitions import COST_MEAN, EVAL_COST, LIMIT, MULTIPLIER
from apex.reporting.trend import Trend

_SHARES = (*SUCCESS_KEYS, *OUTCOME_KEYS)
_INFO = re.compile(r"(episode|eval)_info_([^/]+)")
_TAKEN_LABELS = {
    *("return", "eval", "length", "loss", "time left", "device", "time", "steps", "steps/s", "updates"),
    *("updates/s", "workers", "run", "status", "checkpoint", "bottleneck", "restarts", "rating", "baselines"),
    "simulators",
}
_ONLINE_LABELS = ("return", "length", "steps", "steps/s", "workers")


def fields(
    values: Mapping[str, float], trend: Trend, device: str | None, time_left: str | None
) -> dict[str, str]:
    """Return each figure's text by its label: first those of learning, and then those of speed."""

    def shown(key: str) -> str:
        return f"{values[key]:,.0f}" if key in values else "-"

    def score(key: str) -> str:
        return number(values[key]) if key in values else "-"

    found = {"return": score("episode_return"), "eval": score("eval_return")}
    if (earlier := trend.earlier()) is not None and number(earlier) != found["return"] != "-":
        direction = "up" if values["episode_return"] > earlier else "down"
        found["return"] += f" ({direction} from {number(earlier)})"
    if "eval_best_metric" in values:  # The best agent's return need not be the highest then.
        found["best agent"] = f"{score('eval_best_metric')} (return {score('eval_best_return')})"
    elif "eval_best_return" in values:
        found["eval"] += f" (best {score('eval_best_return')})"
    if values.get("eval_best_excess"):
        found["eval"] += ", never within limits"
    found |= _info(values) | _costs(values)
    if "pool_rating" in values:
        found["rating"] = f"{shown('pool_rating')} (pool of {shown('pool_versions')})"
    found["length"] = score("episode_length")
    found["loss"] = score("learner_loss")
    if time_left:
        found["time left"] = time_left
    found |= {
        "device": device or "-",
        "time": clock_time(values["train_seconds"]),
        "steps": shown("env_steps"),
        "steps/s": shown("env_steps_per_second"),
        "updates": shown("updates"),
        "updates/s": shown("learner_updates_per_second"),
        "workers": f"{shown('actors_alive')} of {shown('actors_wanted')}, {shown('restarts')} restarts",
    }
    if "outside_simulators" in values:
        found["simulators"] = f"{shown('outside_simulators')}, {shown('outside_episodes_cut')} episodes cut"
    if is_offline(values):
        found = {name: text for name, text in found.items() if name not in _ONLINE_LABELS}
        found["restarts"] = shown("restarts")
    return found


def baseline_scores(baselines: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {number(score)}" for name, score in baselines.items())


def is_offline(values: Mapping[str, float]) -> bool:
    """Whether this is the report of a run that has no workers."""
    return values.get("actors_wanted") == 0


def time_left(
    values: Mapping[str, float], step_budget: int | None, seconds: float | None, updates: int | None = None
) -> float | None:
    """Return the seconds until the first of these limits is reached, at the present speed."""
    limits = [] if seconds is None else [seconds]
    if step_budget and (speed := values.get("env_steps_per_second")):
        limits.append((step_budget - values["env_steps"]) / speed)
    if updates and (speed := values.get("learner_updates_per_second")):
        limits.append((updates - values["updates"]) / speed)
    return max(min(limits), 0) if limits else None


def clock_time(seconds: float) -> str:
    minutes, seconds = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


def number(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def _costs(values: Mapping[str, float]) -> dict[str, str]:
    found = {}
    for name in sorted(key.removeprefix(LIMIT) for key in values if key.startswith(LIMIT)):
        cost, evaluated, limit, multiplier = (
            number(values[prefix + name]) if prefix + name in values else "-"
            for prefix in (COST_MEAN, EVAL_COST, LIMIT, MULTIPLIER)
        )
        found[f"limit {name}"] = f"{cost} of {limit} (eval {evaluated}), multiplier {multiplier}"
    return found


def _info(values: Mapping[str, float]) -> dict[str, str]:
    """Show each value from `info`, in training and in the last evaluation. Success rates come first."""
    by_name: dict[str, dict[str, float]] = {}
    for key, value in values.items():
        if match := _INFO.fullmatch(key):
            by_name.setdefault(match[2], {})[match[1]] = value
    found: dict[str, str] = {}
    for name in [*filter(by_name.get, _SHARES), *sorted(by_name.keys() - _SHARES)]:
        means = by_name[name]
        is_share = name in _SHARES and all(0 <= mean <= 1 for mean in means.values())
        texts = {where: f"{mean:.0%}" if is_share else number(mean) for where, mean in means.items()}
        label = "success" if name in SUCCESS_KEYS else name
        if label in found or label in _TAKEN_LABELS:
            label = f"info {name}"
        found[label] = texts.get("episode", "-") + (f" (eval {texts['eval']})" if "eval" in texts else "")
    return found
