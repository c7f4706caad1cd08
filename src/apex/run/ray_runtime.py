"""Runs each core in a Ray actor of its own."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from apex import ray_internals
from apex.run.plan import Plan
from apex.run.private_ray import private_ray
from apex.run.ray_core import RayCore, is_loss
from apex.run.ray_host import HOSTS
from replay_service.messages import Lost
from replay_service.settings import ConfigError

# On a crowded machine, the learner and whatever feeds it come first.
_NICENESS = {"learner": 0, "shard": 0, "worker": 2, "evaluator": 4}
# On a cluster, workers that wait for room must never keep a shard or the learner from its place.
_WORKER_CPUS, _OTHER_CPUS = 0.99, 0.001
_CLOSING_SECONDS = 3.0


class RayRuntime:
    permit_seconds = 2.0

    def __init__(self, plan: Plan) -> None:
        import ray

        self._ray: Any = ray
        self._cluster = plan.cluster
        self._deadline = plan.config.faults.deadline_seconds
        remote: Any = ray.remote(max_restarts=0, max_task_retries=0)
        self._hosts = {role: remote(host) for role, host in HOSTS.items()}
        self._cores: list[RayCore] = []
        # Where the working folder was shipped, a stale copy at the same path on a node must not win.
        shipped = Path.cwd() if ray.get_runtime_context().runtime_env.get("working_dir") else None
        self._path = [str(path) for entry in sys.path if (path := Path(entry).absolute()) != shipped]
        device, has_gpu = plan.config.learner.device, ray.cluster_resources().get("GPU", 0) >= 1
        self.reserves_gpu = device == "cuda" or (device == "auto" and has_gpu)
        if self.reserves_gpu and not (has_gpu or self._cluster):
            raise ConfigError("learner.device=cuda, but Ray has no GPU to reserve")

    def spawn(self, role: str, index: int) -> RayCore:
        gpus = int(self.reserves_gpu and role == "learner")
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": gpus}  # A private Ray takes as many as asked.
        if self._cluster:
            options["num_cpus"] = _WORKER_CPUS if role == "worker" else _OTHER_CPUS
            place = index if role == "shard" else 0
            options["scheduling_strategy"] = "SPREAD" if role == "worker" or gpus else self._node_at(place)
        self._cores.append(RayCore(self._hosts[role].options(**options).remote(self._path, _NICENESS[role])))
        return self._cores[-1]

    def end(self, core: Any, gently: bool) -> None:
        if gently:  # It stays listed, in case its environments never close.
            core.actor.close.remote()
            ray_internals.end_after_its_calls(core.actor)
        else:
            self._cores.remove(core)
            self._ray.kill(core.actor)

    def fetch(self, kept: Any) -> Any:
        try:
            return self._ray.get(kept, timeout=self._deadline)
        except Exception as error:
            raise Lost(str(error)) if is_loss(error) else error from None

    def close(self) -> None:
        """Give environments a moment to close, then end the actors."""
        try:
            if closing := [core.actor.close.remote() for core in self._cores]:
                self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        finally:
            for core in self._cores:
                self._ray.kill(core.actor)

    def _node_at(self, place: int) -> Any:
        """Shards take the nodes in turn. The others stay by the driver, without which the run ends anyway."""
        here = self._ray.get_runtime_context().get_node_id()
        alive = [
            node["NodeID"] for node in self._ray.nodes() if node["Alive"] and node["Resources"].get("CPU")
        ]
        nodes = sorted(alive, key=lambda node: (node != here, node)) or [here]
        return ray_internals.prefer_node(nodes[place % len(nodes)])


@contextmanager
def ray_runtime(plan: Plan, log: Path) -> Iterator[RayRuntime]:
    """Use the cluster that the plan was made for, or else a private Ray."""
    with ExitStack() as closing:
        if plan.cluster is None:
            actors = plan.workers + len(plan.capacities) + 1 + bool(plan.config.eval.episodes)
            closing.enter_context(private_ray(actors, log))
        runtime = RayRuntime(plan)
        closing.callback(runtime.close)
        yield runtime
