"""Knows the config files of the RL Zoo and of RLlib, to say where their settings go here."""

from collections.abc import Mapping
from typing import Any

from apex.config.other_names import OURS
from apex.config.schema import Config
from apex_plumbing.sections import ConfigError


def refuse_other_formats(data: Mapping[str, Any], source: str) -> None:
    """Both have a block for each experiment, and people also copy one block's lines alone."""
    for block in data, *(value for key, value in data.items() if not _is_ours(key)):
        if isinstance(block, Mapping) and (library := _library(block)):
            inner = block.get("config")
            names = [*block, *(inner if isinstance(inner, Mapping) else ())]
            pairs = "".join(f"\n  {name}: {' or '.join(OURS[name])}" for name in names if name in OURS)
            raise ConfigError(
                f"{source} looks like a config of {library}, whose keys and units differ from ours. "
                "docs/switching.md says how to carry them over, and `apex config cartpole` prints a file "
                f"to start from.{' These are our keys for some of yours:' * bool(pairs)}{pairs}"
            )


def _is_ours(key: object) -> bool:
    return str(key).partition(".")[0] in Config.model_fields


def _library(block: Mapping[Any, Any]) -> str | None:
    if "policy" in block or "n_timesteps" in block:
        return "the RL Zoo"
    has_rllibs_keys = not {"run", "config", "framework", "env_config"}.isdisjoint(block)
    if has_rllibs_keys and isinstance(block.get("env"), str):
        return "RLlib"
    return "RLlib" if "run" in block and "config" in block else None
