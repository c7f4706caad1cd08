"""Which of Ray's nodes answer now. Ray itself takes over a minute to give up one that is silent."""

import re
import socket
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

from apex_plumbing import clock

_ANSWER_SECONDS = 1.0
_FRESH_SECONDS = 3.0  # How long the result of probing the nodes is reused.
_MOST_THREADS = 64
# How an HTTP/2 client begins: its preface and an empty SETTINGS frame. A gRPC server replies with its own.
_HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
_APPLES_GPU = re.compile(r"accelerator_type:M\d(-\w+)?")  # As in M2-Pro.

Address = tuple[str, int]


def head_address(text: str) -> Address:
    """Parse `HOST:PORT`, as Ray writes it."""
    host, _, port = text.rpartition(":")
    return host.strip("[]"), int(port)


def usable_gpus(resources: Mapping[str, float]) -> float:
    """Count a node's GPUs, except Apple's: a Ray that the user started lists it, but no learner uses it."""
    return 0.0 if any(map(_APPLES_GPU.fullmatch, resources)) else float(resources.get("GPU", 0))


def probe(address: Address) -> Literal["answers", "silent", "gone"]:
    """Greet a server of Ray's. A connection alone proves nothing, since a stopped process accepts one."""
    try:
        with socket.create_connection(address, _ANSWER_SECONDS) as connection:
            connection.sendall(_HELLO)
            connection.recv(1)
    except ConnectionRefusedError:
        return "gone"
    except ConnectionError:  # A server that wants TLS hangs up, which shows that it runs.
        return "answers"
    except OSError:
        return "silent"
    return "answers"


class Nodes:
    """The nodes of the Ray that this process is connected to, by id."""

    def __init__(self, ray: Any, patience: float) -> None:
        self._ray = ray
        self._patience = patience
        context = ray.get_runtime_context()
        self.here: str = context.get_node_id()
        self.head = head_address(context.gcs_address)
        self._own = next(_address(node) for node in ray.nodes() if node["NodeID"] == self.here)
        self._silent: frozenset[str] = frozenset()
        self._probed = clock.now()  # At first, every node is taken to answer.
        self._ended: Literal["head", "node"] | None = None

    def with_cpus(self) -> list[str]:
        """Return the nodes that offer CPUs and answer, with this process's node first."""
        silent = self.silent()
        found = [node["NodeID"] for node in self._alive() if node["Resources"].get("CPU")]
        return sorted(set(found) - silent, key=lambda node: (node != self.here, node))

    def silent(self) -> frozenset[str]:
        """Return the nodes that Ray takes to be alive, but that do not answer."""
        if clock.now() - self._probed > _FRESH_SECONDS:
            others = [node for node in self._alive() if node["NodeID"] != self.here]
            with ThreadPoolExecutor(_MOST_THREADS) as pool:
                states = zip(others, pool.map(probe, map(_address, others)), strict=True)
                self._silent = frozenset(node["NodeID"] for node, state in states if state != "answers")
            self._probed = clock.now()
        return self._silent

    def forget(self) -> None:
        """A process has been lost, so the last answers may no longer hold."""
        if not self._silent:
            self._probed = -_FRESH_SECONDS

    def what_ended(self) -> Literal["head", "node"] | None:
        """Say whether Ray's head or this node is gone. If so, any call to Ray would end this process.

        While the head is silent this waits, for `patience` seconds at most.
        """
        if self._ended is None and not self._head_answers():
            self._ended = "head"
        if self._ended is None and probe(self._own) == "gone":
            self._ended = "node"
        return self._ended

    def _head_answers(self) -> bool:
        for _ in range(int(self._patience / _ANSWER_SECONDS)):
            start = time.monotonic()
            if (state := probe(self.head)) != "silent":
                return state == "answers"
            time.sleep(max(start + _ANSWER_SECONDS - time.monotonic(), 0))
        return False

    def _alive(self) -> list[Any]:
        return [node for node in self._ray.nodes() if node["Alive"]]


def _address(node: Any) -> Address:
    return node["NodeManagerAddress"], node["NodeManagerPort"]
