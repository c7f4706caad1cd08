"""Carries a run folder between two machines that share no disk."""

import io
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from apex_plumbing.sections import ConfigError

MOST_BYTES = 2**30


def pack(run: Path) -> bytes | None:
    """None if there is no such folder."""
    files = [path for path in run.rglob("*") if path.is_file()]
    if not files:
        return None
    if (size := sum(path.stat().st_size for path in files)) > MOST_BYTES:
        raise ConfigError(
            f"{run} holds {size / 2**30:.1f} GiB, over the {MOST_BYTES // 2**30} that a sweep sends between "
            "nodes: put --out on a disk that they share"
        )
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in files:
            archive.write(path, path.relative_to(run))
    return packed.getvalue()


def checksums(packed: bytes | None) -> dict[str, int]:
    """The CRC-32 of each file, by its path in the run folder."""
    if packed is None:
        return {}
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        return {entry.filename: entry.CRC for entry in archive.infolist()}


def unpack(packed: bytes, run: Path, sent: Mapping[str, int]) -> None:
    """Replace the folder, once the new one is whole.

    `sent` has the `checksums` of what the run took along. Only those files are replaced or removed: any
    that a user has added or changed in the meantime stay.
    """
    partial = run.with_name(f".{run.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(partial)
    for path in run.rglob("*"):
        name = path.relative_to(run).as_posix()
        if path.is_symlink() or (path.is_file() and zlib.crc32(path.read_bytes()) != sent.get(name)):
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).unlink(missing_ok=True)
            shutil.copy2(path, partial / name, follow_symlinks=False)
    if run.exists():
        shutil.rmtree(run)
    partial.rename(run)
