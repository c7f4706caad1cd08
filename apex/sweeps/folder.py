"""A sweep's folder: a run folder for each combination, and `sweep.json`, which holds their settings."""

import itertools
import json
import os
import secrets
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apex.checkpoint.migration import migrate_for_comparing
from apex.config.schema import Config
from apex.folder import run_lock
from apex.folder.checkpoint_paths import MANIFEST
from apex.folder.files import publish
from apex.folder.run_folder import claimed
from apex.plots.groups import dotted, label
from apex_plumbing.printable import shell_word
from apex_plumbing.secret_arguments import concealed, without_secrets
from apex_plumbing.sections import ConfigError

_RECORD = "sweep.json"
_FORMAT = 1
_MARK = ".sweep-mark"
_ASIDE = "set-aside"  # No run has this name, and `apex compare` does not look inside.
_LEAVING_SECONDS = 15.0  # How long a process of a killed sweep may still hold a run folder's lock.

_Settings = Mapping[str, Any]  # One run's, by dotted key.


@dataclass(frozen=True)
class SweepFolder:
    """While the sweep runs, a file here holds the random `mark`. A node that finds it shares the disk."""

    path: Path
    mark: str

    def is_in_reach(self) -> bool:
        with suppress(OSError):
            return (self.path / _MARK).read_text("utf-8") == self.mark
        return False

    def make_room(self, name: str) -> Path | None:
        """Move a run that cannot be resumed out of the way, with all that it holds, and return where to."""
        run = self.path / name
        deadline = time.monotonic() + _LEAVING_SECONDS
        while run_lock.is_live(run):
            if time.monotonic() > deadline:
                raise ConfigError(f"another process is writing {run}")
            time.sleep(0.2)
        if can_resume(run) or not run.is_dir() or set(os.listdir(run)) <= {run_lock.NAME}:
            return None
        places = (self.path / _ASIDE / f"{name}.{number}" for number in itertools.count(1))
        place = next(place for place in places if not os.path.lexists(place))
        place.parent.mkdir(exist_ok=True)
        return run.rename(place)


def under_earlier_names(out: Path, configs: Mapping[str, Config]) -> dict[str, Config]:
    """A sweep that gains or loses an axis names its runs anew. One that has begun keeps its folder."""
    earlier = {
        name: _as_json(settings)
        for name, settings in _recorded(out).items()
        if name not in configs and (out / name).is_dir()
    }
    named = {}
    for name, config in configs.items():
        settings = _settings(config)
        twins = [] if (out / name).exists() else [old for old in earlier if earlier[old] == settings]
        if twins:
            del earlier[twins[0]]
        named[twins[0] if twins else name] = config
    return named


def has_unshared_runs(out: Path) -> bool:
    """Whether a run has begun whose evaluations play episodes of their own, for want of `eval.seed`."""
    return any(
        settings.get("eval.episodes") and settings["eval.seed"] is None and (out / name).is_dir()
        for name, settings in _recorded(out).items()
    )


def check_folder(out: Path, configs: Mapping[str, Config], swept: Collection[str]) -> None:
    """Refuse a folder that is not a sweep's, or whose runs of these names have other settings."""
    before = {name: without_secrets(settings) for name, settings in _recorded(out).items() if name in configs}
    now = {name: without_secrets(_settings(configs[name])) for name in before}
    for name in configs:
        if not os.path.lexists(out / name):
            continue
        if name not in before:
            raise ConfigError(f"{out / name} was not made by this sweep; move it, or name another --out")
        for key in _changed_keys(before[name], now[name]):
            raise ConfigError(
                f"{out / name} was started with {label({key: before[name][key]})}, and not "
                f"{label({key: now[name][key]})}; a sweep never overwrites, so name another --out. "
                f"To go on with this one, {_way_back(before, now, swept)}"
            )


@contextmanager
def opened(out: Path, configs: Mapping[str, Config]) -> Iterator[SweepFolder]:
    """Be the folder's one writer, and add these runs to its record."""
    with claimed(out, new=False):
        runs = _recorded(out) | {name: _settings(config) for name, config in configs.items()}
        folder = SweepFolder(out.absolute(), secrets.token_hex(16))
        try:
            publish(out / _RECORD, json.dumps({"format": _FORMAT, "runs": runs}).encode(), durable=True)
            publish(out / _MARK, folder.mark.encode())
        except OSError as error:
            raise ConfigError(f"cannot write in {out}: {error.strerror}") from None
        try:
            yield folder
        finally:
            (folder.path / _MARK).unlink(missing_ok=True)


def can_resume(run: Path) -> bool:
    return (run / "checkpoints" / "latest" / MANIFEST).exists()


def last_written(run: Path) -> float:
    """Return the folder's modification time, or 0 if the run has not begun."""
    with suppress(OSError):
        return run.stat().st_mtime
    return 0.0


def _changed_keys(before: _Settings, now: _Settings) -> list[str]:
    """An earlier release's record lacks newer keys."""
    return [key for key, value in now.items() if key in before and before[key] != value]


def _way_back(before: Mapping[str, _Settings], now: Mapping[str, _Settings], swept: Collection[str]) -> str:
    """Say what to type so that each run has its recorded settings again. Both mappings are by run."""
    words = []
    for key in dict.fromkeys(key for name in now for key in _changed_keys(before[name], now[name])):
        values = _values_of(key, before)
        if len(values) != (len(_values_of(key, now)) if key in swept else 1):
            choices = " or ".join(shell_word(label({key: value})) for value in values)
            return f"split it into commands with this --out, and give each run its own of {choices}"
        word = shell_word(label({key: values if key in swept else values[0]}))
        words.append(f"--over {word}" if key in swept else word)
    return f"write {' '.join(words)}"


def _values_of(key: str, runs: Mapping[str, _Settings]) -> list[Any]:
    return list({repr(run[key]): run[key] for run in runs.values() if key in run}.values())


def _settings(config: Config) -> dict[str, Any]:
    """Return the settings by dotted key, as they would be read back from `sweep.json`."""
    return _as_json(dotted(config.to_dict(), whole=True))


def _as_json(settings: dict[str, Any]) -> dict[str, Any]:
    """Whether replay is saved has no say in a run's result, and a run that has begun keeps its setting."""
    kept = {key: value for key, value in settings.items() if key != "checkpoint.replay"}
    return dict(json.loads(json.dumps(kept, default=repr)))


def _recorded(out: Path) -> dict[str, dict[str, Any]]:
    path = out / _RECORD
    if not path.exists():
        if out.is_dir() and set(os.listdir(out)) - {run_lock.NAME, f".{_RECORD}.partial"}:
            raise ConfigError(f"{out} is not empty, and holds no sweep; name another --out")
        return {}
    try:
        record = json.loads(path.read_bytes())
        version = int(record["format"])
        runs = {
            name: concealed(_as_json(migrate_for_comparing(dict(settings))))
            for name, settings in record["runs"].items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise ConfigError(f"{path} is damaged: {error!r}") from None
    if version > _FORMAT:
        raise ConfigError(
            f"{out} has format {version}, newer than the {_FORMAT} that this apex-rl reads: upgrade it"
        )
    return runs
