"""Moves a run folder between two machines that share no disk.

The folder travels one small piece at a time, so its size is limited by neither memory nor Ray's store.
"""

import shutil
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

PIECE_BYTES = 8 * 2**20


class Piece(NamedTuple):
    """The next bytes of the file that has the path `name` inside the run folder."""

    name: str
    content: bytes

    def append_to(self, run: Path) -> None:
        (run / self.name).parent.mkdir(parents=True, exist_ok=True)
        with (run / self.name).open("ab") as file:
            file.write(self.content)


def pieces(run: Path) -> Iterator[Piece]:
    for path in filter(Path.is_file, run.rglob("*")):
        name = path.relative_to(run).as_posix()
        with path.open("rb") as file:
            yield Piece(name, file.read(PIECE_BYTES))  # An empty file needs a piece too.
            while content := file.read(PIECE_BYTES):
                yield Piece(name, content)


def replace_folder(run: Path, incoming: Iterable[Piece], sent: Mapping[str, int]) -> None:
    """Replace `run` with the incoming folder, once all of that has arrived.

    `sent` has the CRC-32 of each file that went to the other machine. Only those files are replaced or
    removed: any that a user has added or changed in the meantime stay.
    """
    partial = run.with_name(f".{run.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        for piece in incoming:
            piece.append_to(partial)
        if not partial.exists():  # The run was refused before it wrote anything.
            return
        _copy_users_files(run, partial, sent)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    # Removing a large folder takes a while, so the new one takes its place first.
    replaced = run.with_name(f".{run.name}.replaced")
    shutil.rmtree(replaced, ignore_errors=True)
    if run.exists():
        run.rename(replaced)
    partial.rename(run)
    shutil.rmtree(replaced, ignore_errors=True)


def _copy_users_files(run: Path, partial: Path, sent: Mapping[str, int]) -> None:
    for path in run.rglob("*"):
        name = path.relative_to(run).as_posix()
        if path.is_symlink() or (path.is_file() and zlib.crc32(path.read_bytes()) != sent.get(name)):
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).unlink(missing_ok=True)
            shutil.copy2(path, partial / name, follow_symlinks=False)
