"""Writes episodes as a Minari dataset, whole or not at all."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gymnasium import Space
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Dict, Tuple

from apex.datasets.dataset import Episode, import_minari
from apex.datasets.places import DATA, is_id, minari_home
from apex_plumbing.sections import ConfigError


class Writer:
    """Makes a new dataset. `name` is its folder, or an id under which Minari's own folder keeps it."""

    def __init__(self, name: str) -> None:
        self._minari = import_minari("apex record")
        self.folder = (minari_home() / name if is_id(name) else Path(name).expanduser()).absolute()
        plain = re.sub(r"[^-\w]", "_", self.folder.name)
        self._id = next(filter(is_id, (name, plain, f"{plain}-v0")), "recording-v0")
        is_empty = os.path.isdir(self.folder) and not os.listdir(self.folder)
        if os.path.lexists(self.folder) and not is_empty:
            raise ConfigError(f"--out: {self.folder} exists; a recording never overwrites, so name another")
        if is_id(name) and os.path.lexists(name) and Path(name).absolute() != self.folder:
            raise ConfigError(f"--out: {name} is an id, which the folder ./{name} would hide; name another")

    def write(
        self,
        episodes: Iterable[Episode],
        spaces: tuple[Space[Any], Space[Any]],
        env_spec: EnvSpec | None,
        algorithm: str,
    ) -> None:
        """Each episode is written before the next is asked for. It may have a `seed`."""
        from minari.data_collector import EpisodeBuffer
        from minari.dataset.minari_storage import MinariStorage

        for space in spaces:
            _check_keys(space)
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".recording-", dir=self.folder.parent) as beside:
                draft = Path(beside, "draft")
                draft.mkdir()
                storage = MinariStorage.new(draft / DATA, *spaces, env_spec, jpeg_encoding=False)
                version = self._minari.__version__
                storage.update_metadata(
                    {"dataset_id": self._id, "minari_version": version, "algorithm_name": algorithm}
                )
                storage.update_episodes(EpisodeBuffer(**episode) for episode in episodes)
                draft.rename(self.folder)  # This fails if anything has been put there meanwhile.
        except OSError as error:
            raise ConfigError(f"--out: cannot write {self.folder}: {error}") from error


def _check_keys(space: Space[Any]) -> None:
    """Each key of a Dict becomes a name in HDF5, where a slash would start a group."""
    if isinstance(space, Tuple):
        for part in space:
            _check_keys(part)
    elif isinstance(space, Dict):
        for key, part in space.items():
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise ConfigError(
                    f"env.id: Minari cannot store a Dict with the key {key!r}; it needs text with no slash"
                )
            _check_keys(part)
