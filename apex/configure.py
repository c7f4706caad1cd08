"""From what a user gives to the config that runs: read, load, look at the task, and decide."""

from collections.abc import Mapping
from typing import Any

from apex.checkpoint.migration import migrate_source
from apex.config.decide import decide
from apex.config.layers import Layer, flatten, without
from apex.config.load import load, with_env_modules
from apex.config.retired import RETIRED, lacks_rate
from apex.config.schema import Config
from apex.config.sources import Source, blaming_lines, read_source, run_of
from apex.task.look import Look


def load_config(source: Source = None, overrides: Mapping[str, Any] | None = None) -> Config:
    """Return the config that `apex.train` would run.

    Args:
        source: a preset's name, the path of a YAML file, a `Config`, or None.
        overrides: dotted keys such as `"replay.alpha"`, or nested sections.

    Raises:
        ConfigError: a key is unknown, has a bad value, or cannot apply.
    """
    with Look() as look:
        return configure(source, overrides or {}, look)


def configure(source: Source, overrides: Mapping[str, Any], look: Look) -> Config:
    """As `load_config`, with a `look` that the caller goes on using."""
    base = read_source(source)
    overrides = flatten(overrides)
    is_stored = run_of(source) is not None

    def decided(base: Layer, overrides: Layer) -> Config:
        return decide(load(with_env_modules(base), with_env_modules(overrides), is_stored=is_stored), look)

    with blaming_lines(source, overrides):
        if lacks_rate(base, overrides):
            base["algo.lr"] = float(decided(without(base, RETIRED), without(overrides, RETIRED)).algo.lr)
        return decided(migrate_source(source, base), overrides)
