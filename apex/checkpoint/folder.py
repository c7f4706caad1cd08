"""Writes and reads a checkpoint's folder. The manifest's rename is the commit.

Only the files that a save writes are ever removed here, so whatever a user puts beside them stays.
"""

import itertools
import json
import os
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Self

import safetensors.numpy
from safetensors import SafetensorError

from apex.checkpoint.manifest import FORMAT, Manifest, SavedFile
from apex.checkpoint.migration import migrate
from apex.folder.checkpoint_paths import MANIFEST
from apex.folder.files import publish, sync_folder
from apex.outcome import Result
from apex_plumbing.sections import ConfigError
from replay_service.data.spec import Columns, group

_OUR_FILE = re.compile(r"data-\d+/\.?(agent|learner|replay-\d+|past-\d+)\.safetensors(\.partial)?")


class Draft:
    """A checkpoint being written. Until `commit` the previous one is whole, and this leaves nothing."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._written: dict[str, SavedFile] = {}
        self._kept: dict[str, SavedFile] = {}
        self.is_committed = False
        self._data = _unused(folder / "data", first=0)
        self._data.mkdir(parents=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if not self.is_committed:
            self.start_over()
            with suppress(OSError):
                self._data.rmdir()

    def write(self, name: str, groups: Mapping[str, Columns]) -> None:
        arrays = {f"{prefix}/{key}": array for prefix, part in groups.items() for key, array in part.items()}
        self.put(name, safetensors.numpy.save({key: array.copy(order="C") for key, array in arrays.items()}))

    def write_by_policy(self, name: str, policies: Iterable[Columns]) -> None:
        self.write(name, {str(place): arrays for place, arrays in enumerate(policies)})

    def put(self, name: str, content: bytes) -> None:
        file = SavedFile(folder=self._data.name, checksum=zlib.crc32(content))
        publish(_path(self.folder, name, file), content, durable=True)
        self._written[name] = file

    def keep(self, names: Collection[str]) -> bool:
        """Take over these files of the previous checkpoint, where they lie. False if it lacks any."""
        files = {name: self._previous[name] for name in names if name in self._previous}
        has_all = sum(_path(self.folder, *entry).is_file() for entry in files.items()) == len(names)
        if has_all:
            self._kept |= files
        return has_all

    def start_over(self) -> None:
        """Remove all that this draft has written."""
        while self._written:
            with suppress(OSError):
                _path(self.folder, *self._written.popitem()).unlink()

    def commit(self, manifest: Manifest) -> None:
        manifest = manifest.model_copy(update={"files": self._kept | self._written})
        replaced = _paths(self.folder, self._previous)
        sync_folder(self._data)
        self.is_committed = True  # The manifest may now name these files. If not, a resume tidies.
        publish(self.folder / MANIFEST, manifest.model_dump_json(indent=1).encode(), durable=True)
        sync_folder(self.folder)
        _remove(replaced - _paths(self.folder, manifest.files))

    @cached_property
    def _previous(self) -> dict[str, SavedFile]:
        """Read on first use, since another draft may be committed while this one's replay is written."""
        return _named_files(self.folder) or {}


class Saved:
    """A checkpoint on disk. Whatever is wrong with it is a `ConfigError` that says so."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
            version = int(data["format"])
            if version <= FORMAT:
                self.manifest = Manifest.model_validate(data if version == FORMAT else migrate(data))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise self.damaged(error) from error
        if version > FORMAT:
            raise ConfigError(
                f"{folder} has format {version}, newer than the {FORMAT} that this apex-rl reads: upgrade it"
            )

    def content(self, name: str) -> bytes:
        try:
            file = self.manifest.files[name]
            path = _path(self.folder, name, file)
            if zlib.crc32(content := path.read_bytes()) != file.checksum:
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
        for name, file in self.manifest.files.items():
            if not _path(self.folder, name, file).is_file():
                raise self.damaged(f"{file.folder}/{name}.safetensors is missing")

    def damaged(self, cause: object) -> ConfigError:
        return ConfigError(f"the checkpoint {self.folder} is damaged: {cause}")


def move_aside(folder: Path) -> Path:
    """Make room for another checkpoint, and return where this one went."""
    return folder.rename(_unused(folder, first=1))


def copy_aside(saved: Saved) -> Path:
    """Keep a checkpoint that is about to be replaced, and return where its copy is."""
    with Draft(_unused(saved.folder, first=1)) as draft:
        for name in saved.manifest.files:
            draft.put(name, saved.content(name))
        draft.commit(saved.manifest.without_secrets())
    return draft.folder


def remove_leftovers(folder: Path) -> None:
    """Remove what a save that was killed has left, which may fill the disk."""
    if (named := _named_files(folder)) is not None:
        found = {path for path in folder.glob("data-*/*") if _is_ours(path)}
        _remove(found - _paths(folder, named))
        for path in folder.glob("data-*"):
            if re.fullmatch(r"data-\d+", path.name):
                with suppress(OSError):  # It is not empty.
                    path.rmdir()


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


def _path(folder: Path, name: str, file: SavedFile) -> Path:
    return folder / file.folder / f"{name}.safetensors"


def _is_ours(path: Path) -> bool:
    return bool(_OUR_FILE.fullmatch(f"{path.parent.name}/{path.name}")) and not path.parent.is_symlink()


def _paths(folder: Path, files: Mapping[str, SavedFile]) -> set[Path]:
    return {_path(folder, name, file) for name, file in files.items()}


def _named_files(folder: Path) -> dict[str, SavedFile] | None:
    """The files that a checkpoint's manifest names. None if it is damaged, so that nothing says."""
    try:
        return Saved(folder).manifest.files if (folder / MANIFEST).exists() else {}
    except ConfigError:
        return None


def _remove(files: set[Path]) -> None:
    """Each file's folder goes with the last file in it."""
    for path in files:
        with suppress(OSError):
            path.unlink()
            path.parent.rmdir()


def _unused(stem: Path, first: int) -> Path:
    numbered = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(first))
    return next(path for path in numbered if not os.path.lexists(path))
