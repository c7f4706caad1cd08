"""Every name of Ray's that we use and that Ray does not promise to keep.

To allow a new version of Ray, run the slow tests with it and mend this file. Ray is imported on first use.
"""

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from typing import Any
from unittest import mock

from apex_plumbing.sections import ConfigError

TESTED = "ray>=2.61,<2.62"  # As in pyproject.toml.
HEAD_RESOURCE = "node:__internal_head__"  # Only the head has it.
LAUNCHER = "ray.scripts.scripts"  # The `ray` command, as a module.
LOOPBACK_ONLY = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # A variable, despite its name, and its value.
NO_NICENESS = {"RAY_worker_niceness": "0"}  # Each actor sets its own.
NO_REPORTING = {"RAY_enable_metrics_collection": "0", "RAY_task_events_report_interval_ms": "0"}
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Inside a job, it holds the job's runtime environment.

NAMES = {
    "ask_for_key": "ray.core.generated.gcs_service_pb2:InternalKVGetRequest",
    "ask_for_nodes": "ray.core.generated.gcs_service_pb2:GetAllNodeInfoRequest",
    "client_server": "ray._private.node:Node.start_ray_client_server",
    "dashboard": "ray._private.node:Node.start_api_server",
    "dashboard_kind": "ray._private.ray_constants:PROCESS_TYPE_DASHBOARD",
    "delete_key": "ray.experimental.internal_kv:_internal_kv_del",
    "find_heads": "ray._private.services:find_gcs_addresses",
    "key_service": "ray.core.generated.gcs_service_pb2_grpc:InternalKVGcsServiceStub",
    "log_relay": "ray._private.node:Node.start_log_monitor",
    "monitor": "ray._private.node:Node.start_monitor",
    "node_service": "ray.core.generated.gcs_service_pb2_grpc:NodeInfoGcsServiceStub",
    "off_loopback": "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
    "popen": "ray._private.services:ConsolePopen",
    "print": "ray._private.worker:print_to_stdstream",
    "probe_route": "ray._private.services:node_ip_address_from_perspective",
    "put_key": "ray.experimental.internal_kv:_internal_kv_put",
    "read_key": "ray.experimental.internal_kv:_internal_kv_get",
    "start_command": f"{LAUNCHER}:start",
    "start_process": "ray._private.services:start_ray_process",
    "token_loader": "ray._raylet:AuthenticationTokenLoader",
    "uv_hook": "ray._private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV",
}
_AGENT_FLAG = "--runtime_env_agent_command="


@contextmanager
def as_driver(node_ip: str | None) -> Iterator[None]:
    """Settle what Ray read as it was imported, which the user's program may have done already.

    Args:
        node_ip: this machine's address in its cluster, or None to keep to loopback.
    """
    with (
        _replaced("off_loopback", node_ip is not None),
        _replaced("probe_route", _answer(node_ip)),
        _replaced("uv_hook", False),  # Or under `uv run` each actor builds a fresh venv.
        _replaced("print", _answer(None)),  # A page for each lost actor, which the run reports in a line.
    ):
        yield


@contextmanager
def bare_head(own_sessions: bool) -> Iterator[None]:
    """Make `init` start only what actors need, and with `own_sessions` outside our process group.

    The dashboard asks cloud metadata addresses where it runs, even when it is turned off. The
    autoscaler and the log relay have nothing to do on one machine, and each takes a second to start.
    """
    with ExitStack() as closing:
        for name in "dashboard", "monitor", "log_relay":
            closing.enter_context(_replaced(name, _answer(None)))
        if own_sessions:
            closing.enter_context(_replaced("popen", partial(_find("popen"), start_new_session=True)))
        yield


def init(address: str, *, node_ip: str | None = None, temp_dir: str | None = None, **options: Any) -> None:
    """`ray.init`, with two of its hidden arguments."""
    import ray

    hidden = {"_node_ip_address": node_ip, "_temp_dir": temp_dir}
    given: dict[str, Any] = {name: value for name, value in hidden.items() if value is not None}
    try:
        ray.init(address, **options, **given)
    except (RuntimeError, TypeError) as error:
        for name in given:
            if "keyword" in str(error) and name in str(error):
                raise _missing(f"argument {name} of ray.init") from error
        raise


def start_node(node_ip: str, arguments: list[str]) -> None:
    """`ray start`, less what none of its flags leaves out: ray:// clients, and every outside address."""
    start_process = _find("start_process")
    dashboard = _find("dashboard_kind")

    def start_less(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == dashboard:
            # Its usage module asks cloud metadata addresses where it runs, and reports to Ray's
            # makers even that reporting is off. Jobs need only these two modules.
            command = [*command, "--modules-to-load=JobHead,NodeHead"]
        # This agent listens where a flag says, and probes a route only to label its log.
        unprobing = f"{_AGENT_FLAG}env {'='.join(LOOPBACK_ONLY)} "
        command = [word.replace(_AGENT_FLAG, unprobing, 1) for word in command]
        return start_process(command, process_type, **options)

    with (
        _replaced("start_process", start_less),
        _replaced("client_server", _answer(None)),
        _replaced("probe_route", _answer(node_ip)),  # It would call connect() on 8.8.8.8.
    ):
        _find("start_command").main(arguments, prog_name="ray start")


def forget_token() -> None:
    """Ray reads its token once, and may hold another cluster's."""
    _find("token_loader").instance().reset_cache()


def heads_of_local_nodes() -> list[str]:
    return sorted(_find("find_heads")())


def ask_head(channel: Any, **call: Any) -> tuple[list[Any], str]:
    """A head's nodes, and the address of its dashboard. `call` are gRPC's options."""
    nodes = _find("node_service")(channel).GetAllNodeInfo(_find("ask_for_nodes")(), **call)
    request = _find("ask_for_key")(namespace=b"dashboard", key=b"dashboard")
    dashboard = _find("key_service")(channel).InternalKVGet(request, **call)
    return list(nodes.node_info_list), dashboard.value.decode()


def put_key(key: str, value: str | bytes) -> None:
    """In the head's key-value store."""
    _find("put_key")(key, value)


def read_key(key: str) -> bytes | None:
    value: bytes | None = _find("read_key")(key)
    return value


def delete_key(key: str) -> None:
    _find("delete_key")(key)


def prefer_node(node_id: str) -> Any:
    """A scheduling strategy: this node if it lives and has room, and otherwise any other."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if "_spill_on_unavailable" not in inspect.signature(NodeAffinitySchedulingStrategy).parameters:
        raise _missing("argument _spill_on_unavailable of NodeAffinitySchedulingStrategy")
    return NodeAffinitySchedulingStrategy(node_id, soft=True, _spill_on_unavailable=True)


def end_after_its_calls(actor: Any) -> None:
    if not hasattr(actor, "__ray_terminate__"):
        raise _missing("method __ray_terminate__ of an actor")
    actor.__ray_terminate__.remote()


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(NAMES[name])
    except (ImportError, AttributeError) as error:
        raise _missing(NAMES[name]) from error


def _replaced(name: str, value: Any) -> Any:
    _find(name)
    return mock.patch(NAMES[name].replace(":", "."), value)


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _missing(what: str) -> ConfigError:
    return ConfigError(f"Ray {version('ray')} has no {what}, which apex-rl needs: pip install '{TESTED}'")
