"""Reads how runs did in each episode of their `eval.seed`, which their latest checkpoints hold."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from apex.checkpoint.manifest import SavedPlay
from apex.folder.checkpoint_paths import MANIFEST
from apex.metrics.definitions import series_name


class Plays(NamedTuple):
    """A run's last agent and its baselines, on the same episodes."""

    agent: SavedPlay
    baselines: dict[str, SavedPlay]

    @property
    def info(self) -> dict[str, float]:
        """The agent's means, under the names that reports give them."""
        return {series_name("", key): mean for key, mean in self.agent.info.items()}


class SharedReturns(NamedTuple):
    """A group's returns on the episodes that the digest `episodes` names. Each array is [seeds, episodes]."""

    episodes: str
    agents: np.ndarray
    baselines: dict[str, np.ndarray]


def read_plays(run: Path) -> Plays | None:
    try:
        training = json.loads((run / "checkpoints" / "latest" / MANIFEST).read_bytes())["training"]
        agent = SavedPlay.model_validate(training["evaluations"]["shared"])
        baselines = {name: SavedPlay.model_validate(play) for name, play in training["baselines"].items()}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        warnings.warn(f"{run} gets no differences, since its latest checkpoint cannot be read", stacklevel=2)
        return None
    return Plays(agent, {name: play for name, play in baselines.items() if play.episodes == agent.episodes})


def shared_returns(runs: Sequence[Plays | None]) -> SharedReturns | None:
    """None unless all these runs played the same episodes. A baseline counts if any of them scored it."""
    plays = [run for run in runs if run]
    if len(plays) < len(runs) or len({run.agent.episodes for run in plays}) > 1:
        return None
    names = dict.fromkeys(name for run in plays for name in run.baselines)
    baselines = {
        name: _stacked([run.baselines[name] for run in plays if name in run.baselines]) for name in names
    }
    return SharedReturns(plays[0].agent.episodes, _stacked([run.agent for run in plays]), baselines)


def _stacked(plays: Sequence[SavedPlay]) -> np.ndarray:
    return np.array(sorted(play.returns for play in plays))  # The runs' order must not change an interval.
