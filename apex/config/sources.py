"""Reads the layer that lies under the overrides: a preset, a file, or a `Config` that was loaded before."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from apex import presets
from apex.config import yaml_text
from apex.config.keys import suggestion
from apex.config.layers import Layer, flatten, merged
from apex.config.other_files import refuse_other_formats
from apex.config.schema import Config
from apex_plumbing.secret_arguments import without_secrets
from apex_plumbing.sections import ConfigError

Source = str | os.PathLike[str] | Config | None


def read_source(source: Source) -> Layer:
    if source is None:
        return {}
    if isinstance(source, Config):
        values = flatten(source.model_dump(exclude_unset=True))
        return {key: value for key, value in values.items() if not source.was_auto(key, value)}
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"expected a preset, a path or a Config, not {without_secrets(source)!r:.40}; "
            "a dict goes in `overrides`"
        )
    known = presets.paths()
    if isinstance(source, str) and source in known:
        return _read_preset(known[source])
    if not Path(source).exists():
        raise ConfigError(
            f"{source} is no preset and no file.{suggestion(str(source), known)} See `apex presets`."
        )
    data = yaml_text.read_file(Path(source))
    refuse_other_formats(data, str(source))
    return flatten(data)


def run_of(source: Source) -> Path | None:
    """The run folder, if the source is a run's own config.yaml."""
    if not isinstance(source, str | os.PathLike) or Path(source).name != "config.yaml":
        return None
    run = Path(source).parent
    return run if (run / "summary.json").exists() or (run / "checkpoints").is_dir() else None


@contextmanager
def blaming_lines(source: Source, overrides: Mapping[str, Any]) -> Iterator[None]:
    """Where an error's line starts with a key that only the user's file set, say where in the file."""
    try:
        yield
    except ConfigError as error:
        if not isinstance(source, str | os.PathLike) or source in presets.paths():
            raise
        lines = yaml_text.key_lines(Path(source))
        overridden = flatten(overrides)

        def placed(problem: str) -> str:
            key = problem.removeprefix("unknown key ").partition(" ")[0].rstrip(".:").partition("=")[0]
            is_the_files = key in lines and key not in overridden
            return f"{source}, line {lines[key]}: {problem}" if is_the_files else problem

        raise ConfigError("\n".join(map(placed, str(error).split("\n")))) from error.__cause__


def _read_preset(path: Path) -> Layer:
    """A preset may be `based_on` a file that several presets share."""
    layer = flatten(yaml_text.read_file(path))
    base = layer.pop("based_on", None)
    return merged(_read_preset(path.parent / base), layer) if base else layer
