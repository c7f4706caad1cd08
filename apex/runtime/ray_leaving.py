"""How a node that has been told to end waits for the runs of its cluster.

The node and the drivers leave notes in the head's key-value store. The node says that it is leaving. A run
that cannot go on without it saves and ends, and a run that can go on says so. A run that is saving already
says nothing, so the node waits for it.
"""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from apex.runtime import ray_internals, signals
from apex.runtime.ray_nodes import Address, head_address, probe

SAVING_SECONDS = 600  # The longest that a node waits for its runs.

_LEAVING = "apex-rl/leaving/"  # A node's key goes on with "head" or the node's id.
_DRIVERS = "apex-rl/drivers/"  # A driver's key goes on with JOB/NAME. Its value lists the nodes that may go.
_LOOK_SECONDS = 1.0
_SIGNAL_SECONDS = 3.0  # A signal to every node of a cluster may reach the driver's last.
_SILENT_SECONDS = 5.0  # A node stops waiting once its head has been silent for this long.


@contextmanager
def heeding_nodes(until_disconnected: bool = False) -> Iterator[None]:
    """Make nodes that leave wait for this driver. It answers them whenever it checks for a signal."""
    if signals.must_stop.get() is not None:
        yield
        return
    driver = _Driver()
    before = signals.must_stop.set(driver.must_stop)
    try:
        yield
    finally:
        signals.must_stop.reset(before)
        if not until_disconnected:
            driver.sign_off()


def wait_for_runs(head: Address, node: str, on_waiting: Callable[[], None]) -> None:
    """Return once no run needs `node`, which is "head" or a node's id, or once the head is gone."""
    answered = began = time.monotonic()
    while time.monotonic() < min(began + SAVING_SECONDS, answered + _SILENT_SECONDS):
        if (state := probe(head)) == "gone":
            return
        if state == "answers":
            with suppress(ConnectionError):
                ray_internals.ask_store("put", _LEAVING + node, b"")
                if not _is_needed(node):
                    return
                answered = time.monotonic()
                on_waiting()
        time.sleep(_LOOK_SECONDS / 4)


def _is_needed(node: str) -> bool:
    if not (keys := ray_internals.ask_store("keys", _DRIVERS)):
        return False
    jobs = ray_internals.living_jobs()  # A driver that was killed has left its note behind.
    drivers = [key for key in map(bytes.decode, keys) if key.removeprefix(_DRIVERS).split("/")[0] in jobs]
    return any(node.encode() not in (ray_internals.ask_store("get", key) or b"").split() for key in drivers)


class _Driver:
    def __init__(self) -> None:
        import ray

        context = ray.get_runtime_context()
        self._head = head_address(context.gcs_address)
        self._vital = {"head", context.get_node_id()}
        self._key = f"{_DRIVERS}{context.get_job_id()}/{uuid.uuid4().hex}"
        self._first_seen: dict[str, float] = {}  # When each node was first seen to be leaving.
        self._let_go: list[str] = []
        self._next_look = 0.0
        ray_internals.put_key(self._key, b"")

    def must_stop(self) -> bool:
        if time.monotonic() < self._next_look:
            return False
        try:
            return probe(self._head) == "answers" and self._answer_nodes()
        except ConnectionError:  # `RayRuntime.check` reports a head that is gone.
            return False
        finally:
            self._next_look = time.monotonic() + _LOOK_SECONDS

    def sign_off(self) -> None:
        if probe(self._head) == "answers":
            with suppress(ConnectionError):
                ray_internals.ask_store("del", self._key, False)

    def _answer_nodes(self) -> bool:
        leaving = [key.decode().removeprefix(_LEAVING) for key in ray_internals.ask_store("keys", _LEAVING)]
        if not self._vital.isdisjoint(leaving):
            return True
        now = time.monotonic()
        let_go = sorted(n for n in leaving if now - self._first_seen.setdefault(n, now) >= _SIGNAL_SECONDS)
        if let_go != self._let_go:
            ray_internals.ask_store("put", self._key, " ".join(let_go).encode(), True)
            self._let_go = let_go
        return False
