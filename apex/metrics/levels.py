"""Turns labelled series into a report's flat keys, for the whole run, each policy and each agent."""

from collections import defaultdict, deque
from collections.abc import Mapping
from contextlib import suppress

from apex.metrics.definitions import LIFETIME_MEANS, MEANS, Mean
from replay_service.stats.series import Series, Stats, add_to

Level = tuple[str, ...]  # (), (policy,) or (policy, agent).
Levels = dict[Level, dict[str, float]]

_BATCHES = Series("replay_buffer_batches_total")
_UNADDABLE = ("_bucket", "_mass_share", "_largest_reward")


class RecentStats:
    """How much the batch counters grew over the last `batches` batches, or a few more."""

    def __init__(self, batches: int) -> None:
        self._batches = batches
        self._held = 0.0
        self._amounts: deque[Stats] = deque()

    def add(self, amounts: Stats) -> None:
        if _BATCHES in amounts or not self._amounts:
            self._amounts.append({})
        add_to(self._amounts[-1], amounts)
        self._held += amounts.get(_BATCHES, 0)
        while self._held - (oldest := self._amounts[0].get(_BATCHES, 0)) >= self._batches:
            self._held -= oldest
            self._amounts.popleft()

    def grown(self) -> Stats:
        total: Stats = {}
        for amounts in self._amounts:
            add_to(total, amounts)
        return total


def flatten(stats: Stats, grown: Stats, detailed: bool) -> dict[str, float]:
    """Return the values of `stats` and the means over `grown`. `detailed` adds `name/policy[/agent]` keys."""
    levels = _by_level(stats)
    for source, means in (levels, LIFETIME_MEANS), (_by_level(grown), MEANS):
        for level, values in list(source.items()):
            levels[level] |= _means(values, means)
    return {
        "/".join([name, *level]): value
        for level, values in levels.items()
        if detailed or not level
        for name, value in values.items()
    }


def _by_level(stats: Stats) -> Levels:
    """A series with no policy is the whole run's figure. Without one, the policies' are added or averaged."""
    levels: Levels = defaultdict(lambda: defaultdict(int))
    own: dict[str, float] = defaultdict(int)
    for series, value in stats.items():
        name = series.name.removesuffix("_total")
        name = "updates" if name == "learner_updates" else name  # As in summary.json.
        if name.endswith(_UNADDABLE):
            continue
        if series.policy is None:
            own[name.replace("replay_buffer_", "replay_")] += value
        elif series.agent is None:
            levels[series.policy,][name] += value
        else:
            levels[series.policy, series.agent][name.replace("_agent_", "_")] += value
    policies = [values for level, values in levels.items() if len(level) == 1]
    for name in dict.fromkeys(name for values in policies for name in values):
        each = [values[name] for values in policies if name in values]
        adds_up = name.startswith("replay_") or name == "learner_steps_dropped"
        levels[()][name] = sum(each) if adds_up else sum(each) / len(each)
    levels[()].update(own)
    for level in [level for level in levels if len(level) == 2]:
        if "replay_batches" in (of_policy := levels.get(level[:1], {})):
            levels[level]["replay_batches"] = of_policy["replay_batches"]
    return defaultdict(dict, {level: dict(values) for level, values in sorted(levels.items())})


def _means(values: Mapping[str, float], means: Mapping[str, Mean]) -> dict[str, float]:
    found = {}
    for name, mean in means.items():
        with suppress(KeyError, ZeroDivisionError):  # It does not apply here, or not yet.
            found[name] = mean.of(values)
    return found
