"""What the Ray that this process is connected to has room for."""

import os
from dataclasses import dataclass
from typing import Any

import psutil

_HEAD = "node:__internal_head__"  # A resource that only the head has.
_SECONDS = 60.0


@dataclass(frozen=True)
class Capacity:
    """Each tuple has an entry for every living node that has CPUs, and counts what is in use too."""

    cpus: tuple[float, ...]
    gpus: tuple[float, ...]
    memory: tuple[int, ...]  # Bytes, besides the object store.
    autoscaled: bool  # Whether an actor that does not fit makes an autoscaler look for a node.


def survey() -> Capacity:
    import ray

    alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    nodes = [node["Resources"] for node in alive if node["Resources"].get("CPU", 0) > 0]
    context = ray.get_runtime_context()
    port = str(context.gcs_address).rpartition(":")[2]
    if any(_HEAD in node["Resources"] and node["NodeID"] == context.get_node_id() for node in alive):
        autoscaled = _head_is_autoscaled(port)
    else:
        on_head: Any = ray.remote(num_cpus=0, resources={_HEAD: 0.001})(_head_is_autoscaled)
        autoscaled = bool(ray.get(on_head.remote(port), timeout=_SECONDS))
    return Capacity(
        cpus=tuple(float(node["CPU"]) for node in nodes),
        gpus=tuple(float(node.get("GPU", 0)) for node in nodes),
        memory=tuple(int(node.get("memory", 0)) for node in nodes),
        autoscaled=autoscaled,
    )


def _head_is_autoscaled(port: str) -> bool:
    """Only the head can tell: plain `ray start` runs an autoscaler too, which reports like any other."""
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        return True  # KubeRay turns that one off when it runs its own beside the head.
    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if flags.get("--autoscaling-config") and flags.get("--gcs-address", "").endswith(f":{port}"):
            return True
    return False
