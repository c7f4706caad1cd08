"""The numbers that an episode's last `info` holds, such as its success."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from replay_service.data.spec import Columns

SUCCESS_KEYS = ("is_success", "success")
OUTCOME_KEYS = ("won", "drawn", "lost")  # The matchmaker adds these to a game against opponents.

# The prefixes of the columns in `Arrival.ended`.
INFO = "info:"
NOT_NUMBER = "not_number:"

Values = dict[str, float | str]  # A value that is no finite number is kept as text, to show it.

_ABSENT = object()
_SHOWN_CHARACTERS = 60


def read_values(info: Any, keys: Iterable[str]) -> Values:
    """Read `keys`, and the keys of success, from one environment's `info`."""
    return values_under((*SUCCESS_KEYS, *keys), info)


def values_under(keys: Iterable[str], info: Any) -> Values:
    """A key that `info` lacks is left out."""
    found = {key: _look_up(info, key) for key in keys} if info else {}
    return {key: _as_number(value) for key, value in found.items() if value is not _ABSENT}


def look_up(info: Any, key: str) -> Any:
    """The value under a key, whose dots may lead into nested mappings. None if there is none."""
    return None if (value := _look_up(info, key)) is _ABSENT else value


def info_of(infos: Any, index: int) -> Any:
    """One environment's part of a vector environment's `info`, where `_key` says which ones have `key`."""
    if not isinstance(infos, Mapping):
        is_batch = isinstance(infos, list | tuple) or getattr(infos, "ndim", 0) > 0
        return infos[index] if is_batch and index < len(infos) else infos
    return {
        key: info_of(values, index)
        for key, values in infos.items()
        if (present := infos.get(f"_{key}")) is None or present[index]
    }


def mean_values(of_agents: Iterable[Values]) -> Values:
    """Each key's mean over the agents that have it. If one of them gave no number, there is no mean."""
    by_key: dict[str, list[Any]] = {}
    for values in of_agents:
        for key, value in values.items():
            by_key.setdefault(key, []).append(value)
    means = Values()
    for key, given in by_key.items():
        texts = [value for value in given if isinstance(value, str)]
        means[key] = texts[0] if texts else sum(given) / len(given)
    return means


def as_columns(episodes: Sequence[Values]) -> Columns:
    """Make a column for each key that some episode has, with a row for each episode."""
    columns = Columns()
    for row, values in enumerate(episodes):
        for key, value in values.items():
            if isinstance(value, str):
                columns.setdefault(NOT_NUMBER + key, np.full(len(episodes), "", object))[row] = value
            else:
                columns.setdefault(INFO + key, np.full(len(episodes), np.nan))[row] = value
    return columns


def joined_values(finished: Sequence[Columns]) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """`CollectStats.info` and `CollectStats.not_numbers`, from several of `Arrival.ended`."""
    numbers = {}
    not_numbers = dict[str, str]()
    for name in dict.fromkeys(name for ended in finished for name in ended):
        if name.startswith(INFO):
            parts = [ended.get(name, np.full(len(ended["envs"]), np.nan)) for ended in finished]
            if not np.isnan(column := np.concatenate(parts)).all():
                numbers[name.removeprefix(INFO)] = column
        elif name.startswith(NOT_NUMBER):
            for text in (text for ended in finished for text in ended.get(name, ()) if text):
                not_numbers.setdefault(name.removeprefix(NOT_NUMBER), text)
    return numbers, not_numbers


def _look_up(info: Any, key: str) -> Any:
    if not isinstance(info, Mapping):
        return _ABSENT
    if key in info:
        return info[key]
    for place in (place for place, character in enumerate(key) if character == "."):
        if (value := _look_up(info.get(key[:place]), key[place + 1 :])) is not _ABSENT:
            return value
    return _ABSENT


def _as_number(value: Any) -> float | str:
    has_one_element = hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1
    plain = value.item() if has_one_element else value
    if isinstance(plain, int | float) and abs(plain) < 1e300:  # NaN fails this, and sums stay finite.
        return float(plain)
    return " ".join(repr(plain).split())[:_SHOWN_CHARACTERS] or type(plain).__name__
