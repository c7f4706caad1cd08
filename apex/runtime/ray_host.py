"""The Ray actor that holds a core. It imports no core's package before it has set the path."""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from apex.runtime import signals
from apex_plumbing.packages import FOLDER


def import_path() -> list[str]:
    """Return the `sys.path` for a host: that of this process, with the folder of our own packages."""
    import ray

    # Where the working folder was shipped, a stale copy at the same path on a node must not win.
    shipped = Path.cwd() if ray.get_runtime_context().runtime_env.get("working_dir") else None
    entries = sys.path if str(FOLDER) in sys.path else [str(FOLDER), *sys.path]
    return [str(path) for entry in entries if (path := Path(entry).absolute()) != shipped]


class Host:
    """Builds its core in a call, not in the constructor, so that errors and deadlines apply."""

    def __init__(self, path: list[str], niceness: int) -> None:
        # Ray puts the working folder first, where a user's learner.py would hide our package.
        sys.path[:] = path + [entry for entry in sys.path if entry not in path]
        signals.outlive(signals.STOPPING)
        if niceness and hasattr(os, "nice"):
            os.nice(niceness)
        self._core: Any = None
        gc.disable()  # The collector would spend a fifth of the imports' time on objects that never die.

    def placed(self) -> None:
        pass

    def build(self, make: Callable[[], Any]) -> None:
        self._core = make()
        gc.freeze()
        gc.enable()

    def call(self, method: str, *args: Any) -> Any:
        return getattr(self._core, method)(*args)

    def close(self) -> None:
        if hasattr(self._core, "close"):
            self._core.close()


# `ps` and Ray's own tools show an actor by its class, so each role has one.
class HostedWorker(Host): ...


class HostedShard(Host): ...


class HostedLearner(Host): ...


class HostedEvaluator(Host): ...


class HostedRun(Host):
    """Holds the whole runs of a sweep, one after another."""


HOSTS = {"worker": HostedWorker, "shard": HostedShard, "learner": HostedLearner, "evaluator": HostedEvaluator}
