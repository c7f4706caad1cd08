"""Files that another process reads while they are written, or that a crash may cut short."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_LONGEST_LINE = 2**22


def publish(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Replace a file whole. `durable` waits for the disk, so that the file also survives a loss of power."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yield a path for a library to write. It becomes `out` once it is whole, so a failure loses nothing."""
    target = out.resolve()  # If `out` is a link, the file behind it is replaced.
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as folder:
        yield (partial := Path(folder, out.name))
        partial.replace(target)


def publish_or_overwrite(path: Path, content: bytes) -> None:
    """Like `publish`. If the disk is too full for a second copy, overwrite the file's own blocks."""
    try:
        publish(path, content)
    except OSError:
        if len(content) > path.stat().st_blocks * 512:
            raise
        with path.open("r+b") as file:
            file.write(content)
            file.truncate()


def sync_folder(path: Path) -> None:
    """Wait until the folder's renames are on the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def last_lines(path: Path) -> list[bytes]:
    """Return the lines at the end of a long file. The last is unfinished, and so usually empty."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _LONGEST_LINE, 0))
        return file.read().split(b"\n")
