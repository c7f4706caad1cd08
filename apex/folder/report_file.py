"""`metrics.jsonl`: which reports it takes as a run ages, and how it is read back."""

import json
import math
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from apex.folder.files import last_lines, publish
from apex_plumbing.sections import ConfigError

Report = dict[str, float]

_LINES = "metrics.jsonl"
_NEWEST = "report.json"  # It exists only while metrics.jsonl has skipped the newest report.
_TIMED_BYTES = 2 * 2**20
_EVALUATION_BYTES = 2**20
_YOUNG_SECONDS = 60.0
# These tell one evaluation from the next. Steps stand still offline, and updates during the warm-up.
_EVALUATION_MARKS = ("eval_env_steps", "eval_updates", "eval_return")
_HEADLINES = {"time", "train_seconds", "env_steps", "updates", "episode_return", "episode_length"}


class ReportFile:
    """Writes every report at first, and then fewer and fewer. It never skips an evaluation or the last.

    Args:
        age: the run's `train_seconds` so far.
        on_write: is called with each report that is written.
    """

    def __init__(self, run: Path, age: float, on_write: Callable[[Report], None]) -> None:
        self._run = run
        self._on_write = on_write
        self._timed = _Allowance(_TIMED_BYTES, age)
        self._evaluations = _Allowance(_EVALUATION_BYTES, age)
        self._evaluation: tuple[float | None, ...] = (None,) * len(_EVALUATION_MARKS)
        self._skipped: Report | None = None
        if (path := run / _LINES).exists():  # A kill may have left half a line.
            os.truncate(path, path.stat().st_size - len(last_lines(path)[-1]))
        self._file = path.open("ab", buffering=0)
        (run / _NEWEST).unlink(missing_ok=True)

    def add(self, report: Report) -> None:
        evaluation = tuple(map(report.get, _EVALUATION_MARKS))
        is_evaluation = evaluation != self._evaluation
        self._evaluation = evaluation
        self._skipped = report
        text = _line(report)
        age = report["train_seconds"]
        if self._timed.spend(len(text), age) or (is_evaluation and self._evaluations.spend(len(text), age)):
            self.catch_up()
            return
        if is_evaluation:
            self._write({key: value for key, value in report.items() if _is_headline(key)})
        publish(self._run / _NEWEST, text)

    def catch_up(self) -> None:
        """Write the newest report, if it was skipped."""
        if self._skipped is not None:
            self._write(self._skipped)
            self._skipped = None
            (self._run / _NEWEST).unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()

    def _write(self, report: Report) -> None:
        self._file.write(_line(report))
        self._on_write(report)


class _Allowance:
    """Allows a new run `size` bytes, and as many more each time that its age grows by a factor of e."""

    def __init__(self, size: int, age: float) -> None:
        self._size = size
        self._start = _YOUNG_SECONDS + age
        # An older run starts with less credit, so that frequent resumes do not make the file grow.
        self._spent = -size * _YOUNG_SECONDS / self._start

    def spend(self, count: int, age: float) -> bool:
        if self._spent >= self._size * math.log((_YOUNG_SECONDS + age) / self._start):
            return False
        self._spent += count
        return True


def newest_report(run: Path) -> Report | None:
    with suppress(OSError, ValueError):
        return dict(json.loads((run / _NEWEST).read_bytes()))
    with suppress(OSError, IndexError, ValueError):
        return dict(json.loads(last_lines(run / _LINES)[-2]))
    return None


def history(run: Path, keys: Collection[str]) -> list[Report]:
    """Return these keys of each line, but skip lines that a resume from an earlier checkpoint has undone."""
    clocks = ("env_steps", "train_seconds")
    survivors: list[Report] = []
    try:
        with (run / _LINES).open("rb") as file:
            for line in file:
                if not line.endswith(b"\n"):  # A live or killed run may be mid-line.
                    break
                report = json.loads(line)
                while survivors and any(survivors[-1][clock] > report[clock] for clock in clocks):
                    survivors.pop()
                survivors.append({key: report[key] for key in (*clocks, *keys) if key in report})
    except OSError:
        raise ConfigError(f"{run} is not a run folder: it has no {_LINES}") from None
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{run / _LINES} is damaged: {error!r}") from None
    return survivors


def _is_headline(key: str) -> bool:
    return key in _HEADLINES or (key.startswith("eval_") and "/" not in key)


def _line(report: Report) -> bytes:
    return json.dumps(report).encode() + b"\n"
