"""Every private name of JAX that the learner uses. pyproject.toml allows only tested versions."""

from functools import cache
from typing import Any

import jax

from apex_plumbing.temporary import environment_variables

try:
    from jaxlib.xla_client import make_cpu_client
except ImportError as error:
    raise ImportError(
        f"JAX {jax.__version__} lacks a private name that apex-rl uses ({error}); "
        "install a version that apex-rl's requirements allow"
    ) from error


@cache
def cpu(threads: int) -> Any:
    """A device of our own, which runs programs on the calling thread and a pool of `threads`.

    JAX's default one takes every core, and starting it would also claim any GPU's memory. A user's
    environment may use JAX in this process too, so nothing global is set.
    """
    with environment_variables({"PJRT_NPROC": str(threads)}):
        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
    return client.devices()[0]
