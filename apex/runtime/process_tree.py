"""Finds and kills the processes that Ray leaves behind. Any of them may end by itself meanwhile."""

from collections.abc import Collection
from contextlib import suppress

import psutil


def with_descendants(processes: Collection[psutil.Process]) -> list[psutil.Process]:
    found = set(processes)
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found.update(process.children(recursive=True))
    return list(found)


def kill(processes: Collection[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()  # psutil sends nothing to a pid that another process has taken.
