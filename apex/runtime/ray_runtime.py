"""Runs each core in a Ray actor of its own."""

import shlex
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from apex.outcome import RunError
from apex.plan.plan import Plan
from apex.runtime import ray_internals
from apex.runtime.private_ray import private_ray
from apex.runtime.ray_core import RayCore, copied
from apex.runtime.ray_host import HOSTS, import_path
from apex.runtime.ray_leaving import heeding_nodes
from apex.runtime.ray_meeting import RayMeetingPlace
from apex.runtime.ray_nodes import Nodes, usable_gpus
from apex_plumbing import clock
from apex_plumbing.links import Lost
from apex_plumbing.sections import ConfigError

# On a crowded machine, the learner and whatever feeds it come first.
_NICENESS = {"learner": 0, "shard": 0, "worker": 2, "evaluator": 4}
# On a cluster, workers that wait for room must never keep a shard or the learner from its place.
_WORKER_CPUS = 0.99
_OTHER_CPUS = 0.001
_CLOSING_SECONDS = 3.0
_REQUEST_SECONDS = 2.0
_CHECK_SECONDS = 2.0  # How often the head is probed.
_HEAD_SECONDS = 30.0  # How long the head may be silent. After 60 s, Ray ends this process with no save.
_SIGNAL_SECONDS = 1.0  # A signal to every process of a job may reach the driver last.


class RayRuntime:
    def __init__(self, plan: Plan, log: Path) -> None:
        import ray

        self._ray: Any = ray
        self._cluster = plan.placement.cluster
        self._run = log.parent
        self.request_seconds = min(_REQUEST_SECONDS, plan.deadlines.base / 4)
        self.logs: str | None = "Ray's logs on its node" if plan.placement.cluster else str(log)
        self._nodes = Nodes(ray, _HEAD_SECONDS)
        self._next_check = 0.0
        remote: Any = ray.remote(max_restarts=0, max_task_retries=0)
        self._hosts = {role: remote(host) for role, host in HOSTS.items()}
        self._cores: dict[RayCore, frozenset[str]] = {}  # Each core, and the silent nodes that it avoided.
        self._path = import_path()
        device = plan.config.learner.device
        gpus = int(sum(usable_gpus(node["Resources"]) for node in self._ray.nodes() if node["Alive"]))
        self.reserves_gpu = device == "cuda" or (device == "auto" and gpus > 0)
        if self.reserves_gpu and not (gpus or self._cluster):
            raise ConfigError("learner.device=cuda, but Ray has no GPU to reserve")
        if (
            self.reserves_gpu
            and 0 < gpus < plan.counts.learners
            and not (plan.placement.cluster and plan.placement.cluster.autoscaled)
        ):
            raise ConfigError(
                f"learner.count={plan.counts.learners} needs a GPU for each learner, and Ray has {gpus}; "
                "lower it, or set learner.device=cpu"
            )

    def spawn(self, role: str, index: int) -> RayCore:
        gpus = int(self.reserves_gpu and role == "learner")
        options: dict[str, Any] = {"num_cpus": 0, "num_gpus": gpus}  # A private Ray needs no CPU reserved.
        silent = self._nodes.silent() if self._cluster else frozenset()
        if self._cluster:
            if not gpus:  # A node with a GPU may offer no CPU.
                options["num_cpus"] = _WORKER_CPUS if role == "worker" else _OTHER_CPUS
            options["scheduling_strategy"] = "SPREAD" if role == "worker" or gpus else self._node_at(index)
        if silent:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(sorted(silent))})"}
        core = RayCore(self._hosts[role].options(**options).remote(self._path, _NICENESS[role]))
        self._cores[core] = silent
        return core

    def end(self, core: Any, gently: bool) -> None:
        if gently:  # It stays listed, in case its environments never close.
            core.actor.close.remote()
            ray_internals.end_after_its_calls(core.actor)
            return
        self._nodes.forget()
        self._next_check = 0.0
        if self._nodes.what_ended() is None:
            del self._cores[core]
            self._ray.kill(core.actor)

    def meeting_place(self) -> RayMeetingPlace:
        return RayMeetingPlace()

    def keep(self, value: Any) -> Any:
        return self._ray.put(value)

    def fetch(self, kept: Any) -> Future[Any]:
        if self._nodes.what_ended() is None:
            return copied(kept)
        failed: Future[Any] = Future()  # Ray ends a process that reads from a store which has gone.
        failed.set_exception(Lost("Ray has ended"))
        return failed

    def check(self) -> None:
        if clock.now() < self._next_check:
            return
        ended = self._nodes.what_ended()
        self._next_check = clock.now() + _CHECK_SECONDS
        if ended is None:
            return
        time.sleep(_SIGNAL_SECONDS)
        resume = f"`apex resume {shlex.quote(str(self._run))}"
        if not self._cluster:
            raise RunError(
                f"Ray's own processes have ended (see {self.logs}); {resume}` goes on with the run"
            )
        host, port = self._nodes.head
        what = f"the cluster's head at {host}:{port}" if ended == "head" else "this machine's node"
        raise RunError(f"{what} is gone; start it with `apex cluster up`, then {resume} --address ...`")

    def is_misplaced(self, core: Any) -> bool:
        return bool(self._cluster) and self._cores[core] != self._nodes.silent()

    def close(self) -> None:
        """Give environments a moment to close, then end the actors."""
        if self._nodes.what_ended():
            return  # They end with this process's connection, if they have not yet.
        try:
            if closing := [core.actor.close.remote() for core in self._cores]:
                self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        finally:
            for core in self._cores:
                self._ray.kill(core.actor)

    def _node_at(self, place: int) -> Any:
        """Spread a role's processes over the nodes. The driver's is first, as the run needs it anyway."""
        nodes = self._nodes.with_cpus() or [self._nodes.here]
        return ray_internals.prefer_node(nodes[place % len(nodes)])


@contextmanager
def ray_runtime(plan: Plan, log: Path) -> Iterator[RayRuntime]:
    """Use the cluster that the plan was made for, or else a private Ray."""
    with ExitStack() as closing:
        if plan.placement.cluster is None:
            actors = (
                plan.counts.first_workers
                + len(plan.capacities)
                + plan.counts.learners
                + bool(plan.config.eval.episodes)
            )
            closing.enter_context(private_ray(actors, log))
        else:
            closing.enter_context(heeding_nodes())
        runtime = RayRuntime(plan, log)
        closing.callback(runtime.close)
        yield runtime
