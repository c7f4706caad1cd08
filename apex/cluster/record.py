"""What `apex cluster up` started on this machine, kept so that `down` ends that and nothing else."""

import json
import os
import socket
import sys
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import psutil

from apex.folder.files import publish
from apex_plumbing.sections import ConfigError

# Files in a node's `temp_dir`.
READY = "ray_current_cluster"  # The last thing that `ray start` writes.
WAITING = "waiting_for_runs"  # The node has been told to end, and waits for a run to save.


@dataclass(frozen=True)
class Record:
    host: str
    head: str  # HOST:PORT
    temp_dir: str
    processes: list[tuple[int, str]]  # Each has its pid and `birth`. The first is the others' parent.

    def alive(self) -> list[psutil.Process]:
        """The recorded processes that still run, and not those that have taken their pids since."""
        return [process for pid, born in self.processes if (process := _running(pid, born))]

    @property
    def is_up(self) -> bool:
        return _running(*self.processes[0]) is not None

    def save(self) -> None:
        publish(folder() / "node.json", json.dumps(asdict(self)).encode())


def folder() -> Path:
    """Each machine and network namespace has a folder of its own, since they may all share one home."""
    place = socket.gethostname()
    with suppress(OSError):
        place += f"-{os.stat('/proc/self/ns/net').st_ino}"
    return Path.home() / ".apex" / "nodes" / place


def load() -> Record | None:
    path = folder() / "node.json"
    try:
        return Record(**json.loads(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(f"cannot read {path} ({error}); if no node runs here, remove it") from None


def birth(process: psutil.Process) -> str:
    """When a process was created. On Linux that counts from the boot, as the wall clock may be reset."""
    if sys.platform != "linux":
        return str(process.create_time())
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    ticks = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[19]
    return f"{boot} {ticks}"


def _running(pid: int, born: str) -> psutil.Process | None:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        if birth(process) == born and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
