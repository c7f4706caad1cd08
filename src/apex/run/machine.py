"""What this process may use of its machine, a container's limits included."""

import math
import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")  # Version 2, as a container sees its own.


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _limit("cpu.max")
    return min(allowed, math.ceil(quota[0] / quota[1])) if quota else allowed


def memory() -> int:
    return min([psutil.virtual_memory().total, *_limit("memory.max")])


def _limit(name: str) -> list[int]:
    try:
        return [int(word) for word in (CGROUP / name).read_text("ascii").split()]
    except (OSError, ValueError):  # There is no such file, or it says "max".
        return []
