"""What a run may use: of this machine, a container's limits included, or of a cluster."""

import math
import os
import shutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
SHARED_MEMORY = Path("/dev/shm")

_LEAST_STORE = 2**27
_MOST_STORE = 200 * 10**9  # Ray's own limit.
_SAFE_STORE = 10**10  # Ray takes up to this size, whether or not it fits in shared memory.
_STORE_SHARE = 0.3  # Of the memory, as Ray has it.


@dataclass(frozen=True)
class Capacity:
    """Each tuple has an entry for every living node that has a CPU or a GPU, the driver's first.

    What is in use counts too.
    """

    cpus: tuple[float, ...]
    gpus: tuple[float, ...]
    memory: tuple[int, ...]  # Bytes, besides the object store.
    autoscaled: bool  # Whether an actor that does not fit makes an autoscaler add a node.
    driver_ip: str = "127.0.0.1"


@dataclass(frozen=True)
class Offer:
    """What a Ray on this machine should offer. Left to itself, Ray measures the whole host."""

    cpus: int
    gpus: int
    memory: int  # Bytes, besides the object store.
    object_store: int | None  # None leaves its size to Ray.


def offer() -> Offer:
    store = object_store_bytes()
    share = int(min(_STORE_SHARE * memory(), _MOST_STORE))
    if store is None and memory() < psutil.virtual_memory().total and not _is_store_size_given():
        store = min(share, _SAFE_STORE)
    return Offer(cores(), gpus(), memory() - (store or share), store)


def gpus() -> int:
    """Those that a learner can use. Ray also counts Apple's, and cards that this torch cannot drive."""
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def object_store_bytes() -> int | None:
    """A size that keeps Ray's object store in shared memory. None is Ray's own: 30% of the memory."""
    if not SHARED_MEMORY.is_dir() or _is_store_size_given():
        return None
    room = int(0.9 * shutil.disk_usage(SHARED_MEMORY).free)
    if room < _LEAST_STORE:
        warnings.warn(
            f"{SHARED_MEMORY} has only {room // 2**20} MiB to spare, so Ray's object store goes to disk, "
            "which is slow; give a container --shm-size=2g or more",
            stacklevel=2,
        )
        return None
    return room if room < min(_STORE_SHARE * memory(), _MOST_STORE) else None


def _is_store_size_given() -> bool:
    return any(name.startswith("RAY_DEFAULT_OBJECT_STORE") for name in os.environ)


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for our control group and each above it. Version 2 names no controller."""
    memberships = (line.split(":", 2) for line in _text(MEMBERSHIP).splitlines())
    own = Path(next((path for _, kinds, path in memberships if controller in kinds.split(",")), "/"))
    for group in (own, *own.parents):
        folder = CGROUP / controller / group.relative_to("/")
        words = " ".join(_text(folder / name) for name in names).split()
        if words and all(map(str.isdigit, words)):  # No limit is "max", or -1.
            yield [int(word) for word in words]


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8")
    except OSError:
        return ""
