"""Makes this process a driver on a running cluster."""

import logging
import shlex
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from apex.cluster import addresses, head, kept_code, shipping
from apex.config.schema import Config
from apex.runtime import ray_internals
from apex.runtime.ray_leaving import heeding_nodes
from apex_plumbing import temporary
from apex_plumbing.sections import ConfigError

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1",  # Otherwise Ray refuses a variable that a job and we both set.
}


@contextmanager
def connected(address: str, *configs: Config) -> Iterator[None]:
    """Connect to the head at `HOST:PORT` or `auto`, and ship the user's modules that `configs` name.

    Raises:
        ConfigError: no head answers, it refuses the token, this machine is none of its nodes, or
            the modules are too large.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise ConfigError("this process is connected to a Ray already; leave the address out to use that")
    if "://" in address:
        raise ConfigError(f"{address} should be the head's HOST:PORT; only --detach takes an http:// URL")
    found = head.reach(address)
    here = next((node.ip for node in found.members if node.alive and addresses.is_local(node.ip)), None)
    if here is None:
        raise ConfigError(
            f"this machine is no node of the cluster at {found.address}. Add --detach to run on the head, "
            f"or first run `apex cluster up --join {shlex.quote(found.address)}`"
        )
    import ray

    with ExitStack() as closing:
        token = {"RAY_AUTH_TOKEN": found.token.secret} if found.token else {}
        closing.enter_context(temporary.environment_variables(_ENVIRONMENT | token))
        ray_internals.forget_token()
        closing.callback(ray_internals.forget_token)
        closing.enter_context(ray_internals.as_driver(None if here == addresses.LOOPBACK else here))
        closing.enter_context(temporary.attribute(logging.getLogger("ray"), "handlers", []))
        # `ray.init` removes the logger's handlers, after which Python prints its warnings itself.
        closing.callback(logging.getLogger("ray").setLevel, logging.getLogger("ray").level)
        logging.getLogger("ray").setLevel(logging.CRITICAL)

        with tempfile.TemporaryDirectory() as folder:
            runtime_env = _runtime_env(configs, Path(folder))
            closing.callback(ray.shutdown)
            try:
                ray_internals.init(
                    found.address,
                    runtime_env=runtime_env,
                    log_to_driver=False,
                    configure_logging=False,
                    node_ip=here,
                )
            except (ConnectionError, RuntimeError) as error:
                cause = error.__cause__ or error
                raise ConfigError(f"cannot use the cluster at {found.address}: {cause}") from error
        closing.enter_context(heeding_nodes(until_disconnected=True))
        yield


def _runtime_env(configs: Sequence[Config], folder: Path) -> dict[str, Any]:
    runtime_env: dict[str, Any] = {"env_vars": dict(ray_internals.NO_NICENESS)}
    if not kept_code.job_has_folder():
        # Even an empty archive is needed, or Ray puts this process's folder first on every actor's path.
        archive = folder / "modules.zip"
        archive.write_bytes(shipping.pack([config.to_dict() for config in configs]))
        runtime_env["working_dir"] = str(archive)
    return runtime_env
