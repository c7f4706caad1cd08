"""The process that holds a node. Its arguments are the node's address, and then those of `ray start`.

Ray's processes get no signal. This process ends them itself, once the cluster's runs have saved.
"""

import os
import signal
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from apex.cluster import record
from apex.runtime import process_tree, ray_internals, ray_leaving, signals
from apex.runtime.ray_nodes import head_address, probe
from apex_plumbing.sections import ConfigError

_GOODBYE_SECONDS = 1.0


def _leave(started: dict[str, str], number: int, frame: object) -> None:
    signals.outlive(signals.STOPPING)  # The signal may come twice, since `up --block` passes it on.
    try:
        if Path(record.READY).exists():
            head = head_address(started["gcs-address"])
            is_head = "--head" in sys.argv
            ray_leaving.wait_for_runs(head, "head" if is_head else started["node_id"], _say_waiting)
            if not is_head and probe(head) == "answers":
                _say_goodbye(started["node_id"])
    finally:
        process_tree.kill(psutil.Process().children(recursive=True))
        os._exit(128 + number)


def _say_waiting() -> None:
    with suppress(OSError):
        Path(record.WAITING).touch()


def _say_goodbye(node_id: str) -> None:
    """Tell the head that this node ends. Otherwise it would take the node to be alive for another 15 s."""
    raylets = [process for process in psutil.Process().children() if process.name() == "raylet"]
    with suppress(ConnectionError):
        ray_internals.end_node(node_id)
        psutil.wait_procs(raylets, _GOODBYE_SECONDS)


if __name__ == "__main__":
    raylet_flags: dict[str, str] = {}
    for stopping in signals.STOPPING:
        signal.signal(stopping, partial(_leave, raylet_flags))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, signals.STOPPING)
    try:
        ray_internals.start_node(sys.argv[1], sys.argv[2:], raylet_flags.update)
    except ConfigError as error:
        sys.exit(str(error))
