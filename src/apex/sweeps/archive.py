"""Carries a run folder between two machines that share no disk."""

import io
import shutil
import zipfile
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


def unpack(packed: bytes, run: Path) -> None:
    """Replace the folder, once the new one is whole."""
    partial = run.with_name(f".{run.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    with zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(partial)
    if run.exists():
        shutil.rmtree(run)
    partial.rename(run)
