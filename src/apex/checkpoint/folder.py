"""Writes and reads a checkpoint's folder. The manifest's rename is the commit."""

import itertools
import json
import shutil
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import safetensors.numpy
from safetensors import SafetensorError

from apex.checkpoint.manifest import FORMAT, Manifest
from apex.folder.checkpoint_paths import MANIFEST
from apex.folder.files import publish, sync_folder
from apex.outcome import Result
from apex_plumbing.sections import ConfigError
from replay_service.data.spec import Columns, group


class Draft:
    """A checkpoint being written. Until `commit` the previous one is whole, and this leaves nothing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._checksums = dict[str, int]()
        self._committed = False
        remove_leftovers(folder)
        self._data = next(path for n in itertools.count() if not (path := folder / f"data-{n}").exists())
        self._data.mkdir(parents=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self._committed:
            shutil.rmtree(self._data, ignore_errors=True)

    def write(self, name: str, groups: Mapping[str, Columns]) -> None:
        arrays = {f"{prefix}/{key}": array for prefix, part in groups.items() for key, array in part.items()}
        self.put(name, safetensors.numpy.save({key: array.copy(order="C") for key, array in arrays.items()}))

    def put(self, name: str, content: bytes) -> None:
        publish(self._data / f"{name}.safetensors", content, durable=True)
        self._checksums[name] = zlib.crc32(content)

    def commit(self, manifest: Manifest) -> None:
        manifest = manifest.model_copy(update={"data": self._data.name, "checksums": self._checksums})
        sync_folder(self._data)
        self._committed = True  # The manifest may now name these files. If not, the next commit tidies.
        publish(self._folder / MANIFEST, manifest.model_dump_json(indent=1).encode(), durable=True)
        sync_folder(self._folder)
        for path in self._folder.glob("data-*"):
            if path != self._data:
                shutil.rmtree(path, ignore_errors=True)


class Saved:
    """A checkpoint on disk. Whatever is wrong with it is a `ConfigError` that says so."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
            version = int(data["format"])
            if version <= FORMAT:
                self.manifest = Manifest.model_validate(data)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self.damaged(error) from error
        if version > FORMAT:
            raise ConfigError(
                f"{folder} has format {version}, newer than the {FORMAT} that this apex-rl reads: upgrade it"
            )

    def content(self, name: str) -> bytes:
        path = self.folder / self.manifest.data / f"{name}.safetensors"
        try:
            if zlib.crc32(content := path.read_bytes()) != self.manifest.checksums[name]:
                raise ValueError(f"{path.name} is not as it was written")
        except FileNotFoundError as error:
            raise self.damaged(f"{path.parent.name}/{path.name} is missing") from error
        except (OSError, ValueError, KeyError) as error:
            raise self.damaged(error) from error
        return content

    def read(self, name: str) -> Columns:
        try:
            return safetensors.numpy.load(self.content(name))
        except SafetensorError as error:
            raise self.damaged(error) from error

    def by_policy(self, name: str) -> dict[str, Columns]:
        arrays = self.read(name)
        return {policy: group(arrays, f"{place}/") for place, policy in enumerate(self.manifest.roster.specs)}

    def check(self) -> None:
        """See that every file is there, without reading it."""
        for name in self.manifest.checksums:
            if not (self.folder / self.manifest.data / f"{name}.safetensors").is_file():
                raise self.damaged(f"{self.manifest.data}/{name}.safetensors is missing")

    def damaged(self, cause: object) -> ConfigError:
        return ConfigError(f"the checkpoint {self.folder} is damaged: {cause}")


def remove_leftovers(folder: Path) -> None:
    """Remove what a save that was killed has left, which may fill the disk."""
    try:
        named = Saved(folder).manifest.data if (folder / MANIFEST).exists() else None
    except ConfigError:
        return  # Nothing says which files count.
    for path in folder.glob("data-*"):
        if path.name != named:
            shutil.rmtree(path, ignore_errors=True)


def what_is_on_disk(result: Result) -> str:
    """This asks the disk, so it cannot claim a save that did not happen."""
    try:
        saved = Saved(result.out / "checkpoints" / "latest")
        saved.check()
    except ConfigError:
        return f"{result.out} holds no checkpoint to resume from"
    steps = saved.manifest.env_steps
    updates = saved.manifest.updates
    if (steps, updates) == (result.env_steps, result.updates):
        return f"saved in {result.out}"
    work = f"{steps:,} steps and {updates:,} updates"
    return f"the checkpoint in {result.out} is older: a resume goes on from {work}"
