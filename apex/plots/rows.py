"""Which figures of metrics.jsonl each row of a plot shows."""

import difflib
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from apex.folder.report_file import Report, newest_report
from apex.metrics.definitions import COST_MEAN, EPISODE_INFO, EVAL_COST, EVAL_INFO, LIMIT, MULTIPLIER
from apex_plumbing.sections import ConfigError

MOST_ROWS = 16  # Of values from `info`, or of named figures.
_MOST_SUGGESTED = 5
_RETURNS = ("eval_return", "eval_shared_return", "eval_best_return", "episode_return")


class Row(NamedTuple):
    """`bold` is the key of its main curve, and `faint` that of a second one."""

    label: str
    bold: str
    faint: str | None = None

    @property
    def is_return(self) -> bool:
        return self.bold in _RETURNS

    @property
    def limit(self) -> str | None:
        """The key of the limit, if the row shows a cost."""
        prefixes = [prefix for prefix in (EVAL_COST, COST_MEAN) if self.bold.startswith(prefix)]
        return LIMIT + self.bold.removeprefix(prefixes[0]) if prefixes else None


def usual_rows(runs: Sequence[Path]) -> list[Row]:
    """The return, each cost with its multiplier, and each value from `info`."""
    names = {
        key.removeprefix(prefix)
        for key in _reported(runs)
        for prefix in (EPISODE_INFO, EVAL_INFO)
        if key.startswith(prefix)
    }
    if len(names) > MOST_ROWS:
        warnings.warn(f"only {MOST_ROWS} of the {len(names)} values from info are drawn", stacklevel=2)
    info = [Row(name, EVAL_INFO + name, EPISODE_INFO + name) for name in sorted(names)[:MOST_ROWS]]
    costs = []
    for name in sorted(key.removeprefix(LIMIT) for key in _reported(runs) if key.startswith(LIMIT)):
        costs += [Row(name, EVAL_COST + name, COST_MEAN + name), Row("its multiplier", MULTIPLIER + name)]
    return [Row("mean return", "eval_return", "episode_return"), *costs, *info]


def named_rows(metrics: Sequence[str]) -> list[Row]:
    rows = [Row(name, name) for name in dict.fromkeys(metrics)]
    if len(rows) > MOST_ROWS:
        raise ConfigError(f"--metric: a picture holds {MOST_ROWS} figures, and these are {len(rows)}")
    return rows


def check_reported(metrics: Sequence[str], histories: Mapping[Path, list[Report]]) -> None:
    """Refuse a name that no run has reported, and warn of one that only some have."""
    for name in metrics:
        lacking = [run for run, reports in histories.items() if not any(name in line for line in reports)]
        if len(lacking) == len(histories):
            raise ConfigError(f"--metric: no run has reported {name!r}. {_advice(name, lacking)}")
        if lacking:
            others = f" and {len(lacking) - 1} more" if len(lacking) > 1 else ""
            warnings.warn(f"{name} is missing from {lacking[0]}{others}", stacklevel=2)


def _advice(name: str, runs: Sequence[Path]) -> str:
    known = sorted(_reported(runs), key=lambda key: (len(key), key))
    containing = [key for key in known if name.lower() in key]
    near = list(dict.fromkeys(containing + difflib.get_close_matches(name, known)))[:_MOST_SUGGESTED]
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return f"The names are the keys in {runs[0] / 'metrics.jsonl'}, and docs/metrics.md describes them"


def _reported(runs: Sequence[Path]) -> set[str]:
    return {key for run in runs for key in newest_report(run) or {}}
