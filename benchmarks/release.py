"""The code of the last release, taken from the history of this clone."""

import io
import subprocess
import tarfile

from harness import HERE, OUT

COMMIT = "7ca7be7"  # That of 0.2.0.


def checkout():
    """The folder that holds its packages."""
    folder = OUT / f"release-{COMMIT}"
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", f"{COMMIT}:src"], cwd=HERE.parent, timeout=60)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(partial := folder.with_suffix(".partial"), filter="data")
        partial.rename(folder)
    return folder
