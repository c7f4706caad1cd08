"""Packs the user's code that a config needs, for nodes that share no disk with this one.

Only what an import resolves to here is packed. A `learner.py` in the working folder, which our own
package hides here, therefore never travels to hide it there. Ray carries the archive, but does not choose
its files: its `working_dir` takes a whole folder less what git ignores, and `py_modules` follows no imports.
"""

import ast
import importlib.machinery
import importlib.util
import io
import os
import pkgutil
import re
import sys
import sysconfig
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from apex_plumbing.objects import Given
from apex_plumbing.packages import PACKAGES
from apex_plumbing.sections import ConfigError

MAX_BYTES = 64 * 2**20  # Before compression. Ray's job server takes 100 MiB at once.

_IMPORT_PATH = re.compile(r"(\w+(?:\.\w+)*):[\w./-]*")
_DOTTED = re.compile(r"\w+(\.\w+)+")
_STORED_NOTE = re.compile(r"<(?:import|Path): (.*)>")  # An argument that was a function, a class or a path.
_CODE = tuple(importlib.machinery.all_suffixes())


def needed_files(settings: Any, kept: Path | None = None) -> dict[str, Path]:
    """The files that plain config data needs, each under its path in the nodes' working folder.

    What is found nowhere else is looked for in the folder `kept`. Nothing is imported to find them.
    """
    found = _Search(kept)
    for text in _strings(settings):
        if note := _STORED_NOTE.fullmatch(text):
            found.mention(note[1], Path.cwd(), Path())
        found.mention(text, Path.cwd(), Path())
        for module in _modules_behind(text.value) if isinstance(text, Given) else ():
            found.module(module)
        if isinstance(text, Given) and isinstance(text.value, Path):
            found.mention(str(text.value), Path.cwd(), Path())
        if _DOTTED.fullmatch(text):  # An import path may have a dot in place of the colon.
            found.module(text)
        # A script may register an environment itself, and then the id names no module.
        if spec := getattr(sys.modules.get("gymnasium"), "registry", {}).get(text):
            for maker in filter(None, (spec.entry_point, spec.vector_entry_point)):
                name = maker if isinstance(maker, str) else getattr(maker, "__module__", "")
                found.module(name.partition(":")[0])
    return found.finish()


def shippable_files(settings: Any) -> dict[str, Path]:
    """The needed files, if they are within the limit."""
    files = needed_files(settings)
    sizes = {name: path.stat().st_size for name, path in files.items()}
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
        named = ", ".join(f"{name} ({sizes[name] / 2**20:.1f} MiB)" for name in largest)
        raise ConfigError(
            f"the modules to ship to the cluster hold {total / 2**20:.0f} MiB, over the limit of "
            f"{MAX_BYTES // 2**20}; the largest files are {named}. Put large data on every node and "
            "name it by an absolute path, or install the package there"
        )
    return files


def pack(settings: Any, extra: Mapping[str, str] | None = None) -> bytes:
    """A zip of the needed files, and of `extra`: names and their text. Equal files give equal bytes."""
    try:
        files = shippable_files(settings)
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, path in sorted(files.items()):
                archive.writestr(_entry(name, path.stat().st_mode), path.read_bytes())
            for name, text in (extra or {}).items():
                archive.writestr(_entry(name, 0o100644), text)
    except OSError as error:
        raise ConfigError(f"cannot ship {error.filename} to the cluster: {error.strerror}") from None
    return packed.getvalue()


class _Search:
    """Follows imports by reading sources, so that it also finds those made inside functions."""

    def __init__(self, kept: Path | None) -> None:
        self._kept = kept
        self._files: dict[str, Path] = {}
        self._seen: set[str] = set()
        self._unread: list[tuple[Path, Path]] = []  # A source, and its folder on the nodes.

    def module(self, name: str) -> None:
        if name in self._seen:
            return
        self._seen.add(name)
        top, *below = name.split(".")
        if top == "__main__":  # The script's classes are pickled, but the modules it imports must be shipped.
            if script := getattr(sys.modules[top], "__file__", None):
                self._unread.append((Path(script), Path()))
            return
        for spec in self._specs(top):
            if spec.submodule_search_locations:
                for location in spec.submodule_search_locations:
                    self._package(Path(location), Path(top), below)
            elif spec.has_location and spec.origin and not _is_installed(Path(spec.origin)):
                self._add(Path(spec.origin), Path(Path(spec.origin).name))

    def mention(self, text: str, folder: Path, shipped: Path) -> None:
        """Take a string as an import path, or as a data file below `folder`, if it is one."""
        if match := _IMPORT_PATH.fullmatch(text):
            self.module(match[1])
        elif not (os.path.isabs(text) or ".." in Path(text).parts or text.endswith(_CODE)):
            for base, place in ((folder, shipped), (Path.cwd(), Path()), (self._kept, Path())):
                if base and os.path.isfile(base / text):
                    self._add(base / text, place / text)

    def finish(self) -> dict[str, Path]:
        while self._unread:
            self._read(*self._unread.pop())
        return self._files

    def _specs(self, top: str) -> list[importlib.machinery.ModuleSpec]:
        if top in PACKAGES:
            return []
        try:
            specs = [importlib.util.find_spec(top)]
        except (ImportError, ValueError):
            return []
        # A plain folder of that name, which has no origin, hides no module that is later on the path.
        if self._kept and not (specs[0] and specs[0].origin):
            finder = pkgutil.get_importer(str(self._kept))
            specs.append(finder.find_spec(top, None) if finder else None)
        return [spec for spec in specs if spec]

    def _package(self, folder: Path, shipped: Path, below: list[str]) -> None:
        if _is_installed(folder) or shipped.as_posix() + "/" in self._seen:
            return
        if (folder / "__init__.py").is_file():
            self._seen.add(shipped.as_posix() + "/")
            for path in _walk(folder):
                self._add(path, shipped / path.relative_to(folder))
        elif below:  # Any folder passes for a namespace package, so take only what is named in it.
            self._package(folder / below[0], shipped / below[0], below[1:])
            for name in (below[0] + suffix for suffix in _CODE):
                if (folder / name).is_file():
                    self._add(folder / name, shipped / name)

    def _add(self, path: Path, shipped: Path) -> None:
        if shipped.as_posix() not in self._files:
            self._files[shipped.as_posix()] = path
            if path.suffix == ".py":
                self._unread.append((path, shipped.parent))

    def _read(self, source: Path, shipped: Path) -> None:
        try:
            tree = ast.parse(source.read_bytes())
        except (SyntaxError, ValueError, OSError):
            return  # If anything imports it, that names the fault.
        for node in ast.walk(tree):
            match node:
                case ast.Import(names):
                    for alias in names:
                        self.module(alias.name)
                case ast.ImportFrom(module, names, level):
                    with suppress(ImportError):
                        base = importlib.util.resolve_name(
                            "." * level + (module or ""), ".".join(shipped.parts)
                        )
                        for alias in names:
                            self.module(f"{base}.{alias.name}")
                case ast.Call(
                    ast.Name("import_module") | ast.Attribute(attr="import_module"),
                    [ast.Constant(str(name)), *_],
                ):
                    self.module(name)
                case ast.Constant(str(text)):
                    self.mention(text, source.parent, shipped)


def _strings(data: Any) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for part in data.items() if isinstance(data, dict) else data:
            yield from _strings(part)


def _modules_behind(value: Any) -> set[str]:
    """Return the modules that pickling `value` refers to. A notebook has no source to find them in."""
    from ray.cloudpickle import CloudPickler

    modules = set()

    def note(part: Any) -> None:
        name = part.__name__ if isinstance(part, ModuleType) else getattr(part, "__module__", None)
        if isinstance(name, str):
            modules.add(name)

    with open(os.devnull, "wb") as nowhere, suppress(Exception):  # A callback need not be picklable.
        type("Noting", (CloudPickler,), {"persistent_id": staticmethod(note)})(nowhere).dump(value)
    return modules


def _walk(package: Path) -> Iterator[Path]:
    """A package's files, without caches and hidden ones. Links are followed, but not in circles."""
    for folder, folders, names in os.walk(package, followlinks=True):
        above = {parent.resolve() for parent in (Path(folder), *Path(folder).parents)}
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__pycache__")) and Path(folder, name).resolve() not in above
        ]
        paths = (Path(folder, name) for name in names if not name.startswith("."))
        yield from filter(Path.is_file, paths)


def _is_installed(path: Path) -> bool:
    in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return in_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def _entry(name: str, mode: int) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name)
    entry.external_attr = mode << 16
    entry.compress_type = zipfile.ZIP_DEFLATED
    return entry
