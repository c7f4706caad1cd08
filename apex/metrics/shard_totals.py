"""The shards' counts, carried on over lost shards and resumes, so that no counter falls."""

from collections import Counter
from collections.abc import Container, Mapping

from replay_service.stats.series import Series, Stats, add_to

LIVE_ADDED = "replay_live_steps_added_total"
_STORED = "replay_steps_stored"
_LIVE_STORED = "replay_live_steps_stored"


class ShardTotals:
    """What is gone counts as evicted, so that added less evicted is always what is stored."""

    def __init__(self, shards: int) -> None:
        self._live: list[Stats] = [{} for _ in range(shards)]
        self._past: list[Stats] = [{} for _ in range(shards)]  # Counters of shards that are no more.

    @property
    def stored(self) -> int:
        return self.by_policy([_STORED]).total()

    @property
    def live_stored(self) -> int:
        """Only these count towards the warm-up."""
        return self.by_policy([_LIVE_STORED]).total()

    def report(self, shard: int, stats: Stats) -> None:
        """A report that a newer one has overtaken is passed over."""
        before = self._live[shard]
        if not any(value < before.get(series, 0) and series.is_counter for series, value in stats.items()):
            self._live[shard] = stats

    def by_policy(self, names: Container[str]) -> Counter[str]:
        """The sum of the series with these names, over all shards that there have been."""
        found = Counter[str]()
        for stats in *self._live, *self._past:
            for series, value in stats.items():
                if series.name in names:
                    found[str(series.policy)] += int(value)
        return found

    def count_lost(self, shard: int, steps: Mapping[str, float]) -> None:
        add_to(
            self._past[shard], {Series("replay_steps_lost_total", policy): n for policy, n in steps.items()}
        )

    def lose(self, shard: int) -> None:
        """The shard is taken to have held what it last reported."""
        live = self._live[shard]
        self._live[shard] = dict.fromkeys(self._live[shard], 0)
        add_to(self._past[shard], _all_evicted(live))
        self.count_lost(shard, {str(key.policy): n for key, n in live.items() if key.name == _LIVE_STORED})

    def resume(self, saved: Stats) -> None:
        """Take up a checkpoint's series, once the shards have reported what came back of its replay."""
        saved = with_whole_counts(saved)
        before = {series.shard for series in saved}
        for series, value in _all_evicted(saved).items():
            home = int(series.shard or 0) if len(before) == len(self._live) else 0
            add_to(self._past[home], {series._replace(shard=None): value})
        for shard, live in enumerate(self._live):  # What came back was counted as added once already.
            past = self._past[shard if len(before) == len(self._live) else 0]
            for series, value in live.items():
                if series.name.endswith("_added_total"):
                    for counter in series, _evicted(series):
                        past[counter] = max(past.get(counter, 0) - value, 0)

    def stats(self) -> Stats:
        stats: Stats = {}
        masses: Stats = {}
        for shard, (live, past) in enumerate(zip(self._live, self._past, strict=True)):
            lost = {Series("replay_steps_lost_total", key.policy): 0 for key in live if key.name == _STORED}
            for part in live, lost, past:
                add_to(stats, {series._replace(shard=str(shard)): value for series, value in part.items()})
            add_to(masses, {key: value for key, value in live.items() if key.name == "replay_priority_mass"})
        for series, value in list(stats.items()):
            if (total := masses.get(series._replace(shard=None))) is not None:
                stats[series._replace(name="replay_priority_mass_share")] = value / total if total else 0
        return stats


def with_whole_counts(saved: Stats) -> Stats:
    """A checkpoint gives every series back as a float."""
    return {
        series: int(value) if _is_count(series) and float(value).is_integer() else value
        for series, value in saved.items()
    }


def _is_count(series: Series) -> bool:
    is_seconds = series.name.endswith("_seconds_total")
    return (series.is_counter and not is_seconds) or series.name in ("eval_env_steps", "eval_updates")


def _all_evicted(stats: Stats) -> Stats:
    counters = {series: value for series, value in stats.items() if series.is_counter}
    return counters | {
        _evicted(series): value for series, value in counters.items() if series.name.endswith("_added_total")
    }


def _evicted(added: Series) -> Series:
    return added._replace(name=added.name.replace("_added_", "_evicted_"))
