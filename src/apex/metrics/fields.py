"""A report's headline figures as text, for the display and for `apex status`."""

from collections.abc import Mapping


def fields(values: Mapping[str, float]) -> dict[str, str]:
    def shown(key: str, form: str = ",.0f") -> str:
        return format(values[key], form) if key in values else "-"

    minutes, seconds = divmod(int(values["train_seconds"]), 60)
    stored = values.get("replay_steps_stored", 0)
    return {
        "time": f"{minutes // 60}:{minutes % 60:02}:{seconds:02}",
        "steps": shown("env_steps"),
        "updates": shown("updates"),
        "return": shown("episode_return", ",.4g"),
        "steps/s": shown("env_steps_per_second"),
        "updates/s": shown("learner_updates_per_second"),
        "eval": f"{shown('eval_return', ',.4g')} (best {shown('eval_best_return', ',.4g')})",
        "replay": f"{stored:,.0f} ({stored / values['replay_capacity_steps']:.0%} full)",
        "policy lag": f"{shown('actors_policy_lag')} (samples {shown('replay_sample_lag')})",
        "workers": f"{shown('actors_alive')} of {shown('actors_wanted')}, {shown('restarts')} restarts",
        "batches": f"{shown('replay_utilisation', '.0%')} distinct",
        "drawn before": f"{shown('replay_sample_draws', '.1f')} times",
    }
