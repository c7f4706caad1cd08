"""Writing a file so that a reader, or a crash, finds the old one or the new one whole."""

import os
from pathlib import Path


def publish(path: Path, content: bytes, *, durable: bool = False) -> None:
    """`durable` waits for the disk, so that the file also survives a loss of power."""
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
