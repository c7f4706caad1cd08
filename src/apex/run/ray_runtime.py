"""Runs each core in a Ray actor of its own."""

import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from apex.run.plan import Plan
from apex.run.private_ray import private_ray
from apex.run.ray_core import Host, RayCore
from replay_service.settings import ConfigError

# On a crowded machine, the learner and whatever feeds it come first.
_NICENESS = {"learner": 0, "shard": 0, "worker": 2, "evaluator": 4}
_CLOSING_SECONDS = 3.0


class RayRuntime:
    name = "Ray"
    permit_seconds = 2.0

    def __init__(self, plan: Plan) -> None:
        import ray

        self._ray = ray
        self._deadline = plan.config.faults.deadline_seconds
        self._host: Any = ray.remote(max_restarts=0, max_task_retries=0)(Host)
        self._actors: list[Any] = []
        resources, device = ray.cluster_resources(), plan.config.learner.device
        self._gpus = int(device != "cpu" and resources.get("GPU", 0) >= 1)
        if device == "cuda" and not self._gpus:
            raise ConfigError("learner.device=cuda, but Ray has no GPU to reserve")
        # With fewer CPUs than actors, each takes a fraction: an actor that does not fit waits for ever.
        self._cpus = min(1.0, int(resources.get("CPU", 0) / _actor_count(plan) * 100) / 100)

    def spawn(self, role: str, make: Callable[[], Any]) -> tuple[RayCore, Future[None]]:
        options = self._host.options(num_cpus=self._cpus, num_gpus=self._gpus if role == "learner" else 0)
        actor = options.remote([str(Path(entry).absolute()) for entry in sys.path], _NICENESS[role])
        self._actors.append(actor)
        return RayCore(actor), actor.build.remote(make).future()

    def fetch(self, kept: Any) -> Any:
        return self._ray.get(kept, timeout=self._deadline)

    def close(self) -> None:
        """Give environments a moment to close, then end the actors."""
        try:
            if closing := [actor.close.remote() for actor in self._actors]:
                self._ray.wait(closing, num_returns=len(closing), timeout=_CLOSING_SECONDS)
        finally:
            for actor in self._actors:
                self._ray.kill(actor)


@contextmanager
def ray_runtime(plan: Plan, log: Path) -> Iterator[RayRuntime]:
    """Use the Ray that this process is connected to, or else a private one for this run."""
    with ExitStack() as closing:
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            closing.enter_context(private_ray(_actor_count(plan), log))
        runtime = RayRuntime(plan)
        closing.callback(runtime.close)
        yield runtime


def _actor_count(plan: Plan) -> int:
    return plan.workers + len(plan.capacities) + 1 + bool(plan.config.eval.episodes)
