"""What the Ray that this process is connected to has room for."""

import os
from pathlib import Path
from typing import Any

import psutil
from ruamel.yaml import YAML

from apex.plan.machine import Capacity
from apex.runtime.ray_internals import HEAD_RESOURCE
from apex.runtime.ray_nodes import usable_gpus
from apex_plumbing.sections import ConfigError

_SECONDS = 60.0


def read_capacity() -> Capacity:
    import ray

    context = ray.get_runtime_context()
    here = context.get_node_id()
    alive = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    alive.sort(key=lambda node: (node["NodeID"] != here, node["NodeID"]))
    offers = [node["Resources"] for node in alive]
    usable = [offer for offer in offers if offer.get("CPU") or usable_gpus(offer)]

    port = str(context.gcs_address).rpartition(":")[2]
    if HEAD_RESOURCE in offers[0]:
        autoscaled = _can_grow(port)
    else:
        on_head: Any = ray.remote(num_cpus=0, resources={HEAD_RESOURCE: 0.001})(_can_grow)
        try:
            autoscaled = bool(ray.get(on_head.remote(port), timeout=_SECONDS))
        except ray.exceptions.RayError as error:
            cause = str(error).strip().splitlines()[-1]
            raise ConfigError(
                f"the cluster's head ran no task ({cause}); see `apex cluster status`"
            ) from None
    return Capacity(
        cpus=tuple(float(offer.get("CPU", 0)) for offer in usable),
        gpus=tuple(map(usable_gpus, usable)),
        memory=tuple(int(offer.get("memory", 0)) for offer in usable),
        autoscaled=autoscaled,
        driver_ip=alive[0]["NodeManagerAddress"],
    )


def _can_grow(port: str) -> bool:
    """Whether an autoscaler may add nodes. This must run on the head, and look at its processes.

    Ray's reports cannot tell, since plain `ray start` runs an autoscaler too, which never adds a node.
    """
    if "--no-monitor" in os.environ.get("KUBERAY_GEN_RAY_START_CMD", ""):
        return True  # KubeRay turns Ray's autoscaler off when it runs its own beside the head.
    for process in psutil.process_iter(["cmdline"]):
        flags = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
        if flags.get("--autoscaling-config") and flags.get("--gcs-address", "").endswith(f":{port}"):
            return file_allows_growth(Path(flags["--autoscaling-config"]).expanduser())
    return False


def file_allows_growth(cluster_file: Path) -> bool:
    """Whether the launcher's file, as the head has it, allows more workers than it always keeps."""
    try:
        cluster = YAML(typ="safe").load(cluster_file)
    except OSError:  # Another user runs the head. Assuming growth is safe, as the wait for nodes has a limit.
        return True
    most = cluster.get("max_workers", float("inf"))
    kinds = cluster.get("available_node_types", {}).values()
    kept = sum(kind.get("min_workers", 0) for kind in kinds)
    return bool(kept < min(most, sum(kind.get("max_workers", most) for kind in kinds)))
