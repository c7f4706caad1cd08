"""A Ray for one run on one machine. It listens on loopback alone and tries no other address."""

import itertools
import logging
import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from apex.plan import machine
from apex.runtime import process_tree, ray_internals
from apex_plumbing import temporary
from apex_plumbing.redaction import redacted
from apex_plumbing.sections import ConfigError

_TOKEN = secrets.token_hex(
    32
)  # Ray caches its token, so a process has one. Ray would store its own in ~/.ray.
# Every Ray that we start gets these variables, whether it is private or a cluster's node.
NODE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Otherwise, under `uv run`, each actor builds a fresh venv.
    **ray_internals.PRELOAD,
}
_ENVIRONMENT = {
    **NODE_ENVIRONMENT,
    **dict([ray_internals.LOOPBACK_ONLY]),
    **ray_internals.NO_NICENESS,
    **ray_internals.NO_REPORTING,
}
_LONGEST_TEMP_DIR = 20  # Ray's socket paths must fit in 107 bytes.


@contextmanager
def private_ray(cpus: int, log: Path, **options: Any) -> Iterator[None]:
    """Start Ray with `cpus` logical CPUs; it prestarts as many processes. Its chatter goes to `log`."""
    with ExitStack() as closing:
        closing.enter_context(
            temporary.environment_variables({"RAY_AUTH_TOKEN": _TOKEN, **os.environ, **_ENVIRONMENT})
        )
        import ray

        closing.enter_context(ray_internals.as_driver(None))
        handler = logging.FileHandler(log, encoding="utf-8")
        closing.callback(handler.close)
        closing.enter_context(temporary.attribute(logging.getLogger("ray"), "handlers", [handler]))
        folder = short_temp_dir()
        closing.callback(shutil.rmtree, folder, ignore_errors=True)
        closing.callback(_gather_logs, folder, log)

        others = set(psutil.Process().children())
        started = set[psutil.Process]()  # It is filled in below, even if Ray fails to start.
        closing.callback(_shut_down, ray, started)
        # If this process is killed, only Linux ends its children in other sessions too.
        closing.enter_context(ray_internals.bare_head(own_sessions=sys.platform == "linux"))
        offer = machine.offer()
        sizes = {"num_gpus": offer.gpus, "memory": offer.memory, "object_store_memory": offer.object_store}
        options = sizes | options
        try:
            ray_internals.init(
                "local",
                num_cpus=cpus,
                include_dashboard=False,
                log_to_driver=False,
                configure_logging=False,
                temp_dir=str(folder),
                **options,
            )
        except ConfigError:
            raise
        except Exception as error:
            raise RuntimeError(f"Ray did not start ({error}); see {log}") from error
        finally:
            started |= set(psutil.Process().children()) - others
        yield


def short_temp_dir() -> Path:
    """A new folder for Ray's sockets and logs."""
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR
    return Path(tempfile.mkdtemp(prefix="apex", dir=None if short else "/tmp"))


def _shut_down(ray: Any, started: set[psutil.Process]) -> None:
    """End Ray, and then whatever it leaves: its agents, and processes that environments started."""
    processes = process_tree.with_descendants(started)
    try:
        ray.shutdown()
    finally:
        process_tree.kill(processes)


def _gather_logs(folder: Path, log: Path) -> None:
    """Keep what actors printed, and Ray's errors, before Ray's folder is removed."""
    logs = folder / "session_latest" / "logs"
    with suppress(OSError), log.open("ab") as out:  # A full disk must not hide the run's own error.
        for path in sorted({*logs.glob("*.err"), *logs.glob("worker-*.out")}):
            with path.open("rb") as file:
                # Ray marks each file with lines such as ":job_id:01".
                lines = (line for line in file if not line.startswith((b":job_id:", b":actor_name:")))
                if first := next(lines, None):
                    for line in itertools.chain([f"--- {path.name}\n".encode(), first], lines):
                        out.write(redacted(line.decode(errors="replace")).encode())
