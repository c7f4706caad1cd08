"""Finds runs, and groups those that differ in nothing but their seed."""

import json
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from apex.config import yaml_text
from apex.folder.checkpoint_paths import MANIFEST
from apex.folder.run_folder import is_finished, is_of_format_1
from apex_plumbing.printable import one_line
from apex_plumbing.secret_arguments import concealed
from apex_plumbing.sections import ConfigError

_USERS_KEYS = re.compile(r"views\.|[^.]+\.[^.]+\.")  # The entries of a mapping such as `env.kwargs`.


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed. `settings` has the dotted keys that set this group apart."""

    settings: dict[str, Any]
    runs: tuple[Path, ...]


def find_runs(paths: Sequence[Path]) -> list[Path]:
    """Each path is a run folder, or a folder of them. A run that is named twice counts once."""
    runs: dict[Path, Path] = {}
    for path in paths:
        inside = [path] if _is_run(path) else sorted(filter(_is_run, path.glob("[!.]*")), key=_natural)
        if not inside:
            raise ConfigError(f"{path} is not a run folder, and holds none: there is no metrics.jsonl")
        for run in inside:
            runs.setdefault(run.resolve(), run)
    return list(runs.values())


def group_runs(runs: Sequence[Path]) -> list[Group]:
    """Of several runs with the same settings and seed, only one counts: the first finished one, if any."""
    # Both are keyed by the settings as text.
    configs: dict[str, dict[str, Any]] = {}
    members: dict[str, dict[str, Path]] = {}  # Each group's runs, by seed.
    for run in runs:
        settings = _settings_of(run) if (run / "config.yaml").exists() else {"run": str(run)}
        seed = repr(settings.pop("seed", None))
        text = repr(sorted(settings.items()))
        configs[text] = settings
        seeds = members.setdefault(text, {})
        if (twin := seeds.setdefault(seed, run)) != run:
            seeds[seed] = run if is_finished(run) and not is_finished(twin) else twin
            warnings.warn(
                f"{twin} and {run} have the same settings and seed, so only {seeds[seed]} counts",
                stacklevel=2,
            )
    keys = _distinguishing_keys(list(configs.values()))
    return [
        Group({key: settings[key] for key in keys if key in settings}, tuple(members[text].values()))
        for text, settings in configs.items()
    ]


def dotted(config: Mapping[str, Any], whole: bool = False) -> dict[str, Any]:
    """Plain config data by dotted key. With `whole`, a mapping with the user's own keys stays one value."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Mapping) and not (whole and key == "views") and not _is_schedule(value):
            inner = value if whole else dotted(value)
            flat |= {f"{key}.{name}": item for name, item in inner.items()}
        else:
            flat[str(key)] = value
    return flat


def label(settings: Mapping[str, Any], separator: str = " ") -> str:
    """Write the settings as they would be typed on the command line."""
    return one_line(separator.join(f"{key}={_typed(value)}" for key, value in settings.items()))


def _settings_of(run: Path) -> dict[str, Any]:
    stored = yaml_text.read_file(run / "config.yaml")
    if is_of_format_1(run):
        from apex.checkpoint.migration import migrate_for_comparing  # It loads torch, which takes seconds.
        from apex.config.layers import flatten, nest

        stored = nest(migrate_for_comparing(flatten(stored), run))
    settings = dotted(concealed(stored))  # An earlier release may have written a secret there.
    for key in "checkpoint.replay", "eval.baselines":  # They have no say in a result.
        settings.pop(key, None)
    settings.setdefault("eval.seed", None)  # A run without evaluations lacks it.
    return settings | _opponents_of(run)


def _opponents_of(run: Path) -> dict[str, str]:
    """Another run's path may have held another agent for each seed, so the run's copy names the opponent."""
    with suppress(OSError, ValueError, KeyError):
        opponents = json.loads((run / "checkpoints" / "latest" / MANIFEST).read_bytes())["opponents"]
        return {key: f"{opponent['run']} ({opponent['folder']})" for key, opponent in opponents.items()}
    return {}


def _is_schedule(value: Mapping[Any, Any]) -> bool:
    return bool(value) and all(isinstance(key, int) or str(key).endswith("%") for key in value)


def _typed(value: Any) -> str:
    if isinstance(value, str) and one_line(value) == value:
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)


def _distinguishing_keys(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """A key that only some configs have, such as one algorithm's own, is left out if other keys suffice."""
    keys = list(dict.fromkeys(key for config in configs for key in config))
    differing = [key for key in keys if len({repr(config.get(key, ...)) for config in configs}) > 1]
    telling = [
        key
        for key in differing
        if _USERS_KEYS.match(key) or len({repr(config[key]) for config in configs if key in config}) > 1
    ]
    told = {repr([config.get(key) for key in telling]) for config in configs}
    return telling if len(told) == len(configs) else differing


def _is_run(path: Path) -> bool:
    return (path / "metrics.jsonl").is_file()


def _natural(path: Path) -> list[Any]:
    """A sort key that puts 32 before 128."""
    parts = re.split(r"([0-9]+(?:\.[0-9]+)?)", path.name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
