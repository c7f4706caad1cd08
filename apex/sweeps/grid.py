"""Turns the lists of `--over` into one named config for each combination."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from apex.config.layers import parse_assignments
from apex.config.schema import Config
from apex.config.sources import Source
from apex.configure import configure
from apex.outcome import RunError
from apex.plots.groups import label
from apex.task.look import Look
from apex_plumbing.secret_arguments import HIDDEN, concealed, secrets_in
from apex_plumbing.sections import ConfigError

MOST_RUNS = 1000
_EVAL_SEED = 0
_LONGEST_NAME = 120
_BY_VARIABLES = '. Secrets are never stored, so they tell no runs apart: list them as "${env:NAME}"'


def parse_axes(words: Sequence[str]) -> dict[str, list[Any]]:
    """Read `KEY=[A,B,...]` words. The seed comes last, and the order of the words does not matter."""
    axes: dict[str, list[Any]] = {}
    for word in words:
        [(key, values)] = parse_assignments([word]).items()
        if key in axes:
            raise ConfigError(f"--over names {key} twice; put all its values in one list")
        if not (isinstance(values, list) and values):
            shown = label(concealed({key: values}))
            raise ConfigError(f"--over takes a key and a list of values, as in seed=[0,1,2], not {shown!r}")
        axes[key] = values
    if (count := math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise ConfigError(f"--over makes {count:,} runs, over the limit of {MOST_RUNS:,}")
    return {key: axes[key] for key in sorted(axes, key=lambda key: (key == "seed", key))}


def combinations(
    source: Source, overrides: Mapping[str, Any], axes: Mapping[str, list[Any]], look: Look
) -> dict[str, Config]:
    """Each combination's config, by the name of its run folder."""
    for key in axes:
        if key in overrides:
            raise ConfigError(f"{key} is both set and swept: remove one of the two")
    configs: dict[str, Config] = {}
    names: dict[str, str] = {}  # By the text of the config.
    for values in itertools.product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        name = _folder_name(shown := concealed(chosen))
        with blaming_run(name):
            config = configure(source, {**overrides, **chosen}, look)
        text = repr(config.to_dict())
        if text in names or name in configs:
            hint = _BY_VARIABLES if HIDDEN in secrets_in(shown) else ""
            raise ConfigError(f"--over gives the same run twice: {names.get(text, name)} and {name}{hint}")
        names[text] = name
        configs[name] = config
    return configs


def with_shared_episodes(config: Config) -> Config:
    """Give a run that evaluates the sweep's `eval.seed`, unless its preset or file has one."""
    if config.eval.seed is not None or not config.eval.episodes:
        return config
    return config.model_copy(update={"eval": config.eval.model_copy(update={"seed": _EVAL_SEED})})


@contextmanager
def blaming_run(name: str) -> Iterator[None]:
    """Say which combination an error belongs to."""
    try:
        yield
    except (ConfigError, RunError) as error:
        raise type(error)(f"{error}\nThat is for the run {name}. No run was started.") from error


def _folder_name(chosen: Mapping[str, Any]) -> str:
    """A name that had to be changed to suit a folder ends in a hash, which keeps it apart from others."""
    text = label(chosen, ",")
    name = re.sub(r"[^A-Za-z0-9_.,=+-]+", "-", re.sub(r"[\[\]]", "", text))[:_LONGEST_NAME]
    if name == text:
        return name
    return f"{name}-{hashlib.sha256(repr(chosen).encode()).hexdigest()[:6]}"
