"""Hands a cluster file to Ray's launcher, which reaches SSH hosts and clouds."""

import os
import sys
from pathlib import Path
from typing import Literal, NoReturn

from apex.runtime.ray_internals import LAUNCHER
from apex_plumbing.sections import ConfigError

Action = Literal["up", "status", "down"]


def command(action: Action, file: Path, yes: bool = False) -> list[str]:
    if not file.is_file():
        raise ConfigError(f"{file} is no cluster file; deploy/ray-cluster.yaml is one to start from")
    path = str(file.absolute())
    words = ["exec", path, "ray status"] if action == "status" else [action, path, *["--yes"] * yes]
    return [sys.executable, "-P", "-m", LAUNCHER, *words]


def hand_over(action: Action, file: Path, yes: bool = False) -> NoReturn:
    """Become the launcher, so that its questions, signals and exit status are the user's."""
    os.execve(sys.executable, command(action, file, yes), {"RAY_USAGE_STATS_ENABLED": "0", **os.environ})
