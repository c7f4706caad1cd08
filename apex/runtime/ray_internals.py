"""Every name of Ray's that we use and that Ray does not promise to keep.

To allow a new version of Ray, run the slow tests with it and mend this file. Ray is imported on first use.
"""

import inspect
import pkgutil
import shlex
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

from apex.runtime import signals
from apex_plumbing import temporary
from apex_plumbing.sections import ConfigError

TESTED = "ray>=2.61,<2.62"  # As in pyproject.toml.
HEAD_RESOURCE = "node:__internal_head__"  # Only the head has it.
LAUNCHER = "ray.scripts.scripts"  # The `ray` command, as a module.
LOOPBACK_ONLY = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Despite its name, it holds on Linux too.
NO_NICENESS = {"RAY_worker_niceness": "0"}  # Each actor sets its own.
NO_REPORTING = {"RAY_enable_metrics_collection": "0", "RAY_task_events_report_interval_ms": "0"}
PRELOAD = {"RAY_preload_python_modules": "apex.runtime.ray_preload"}
JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Inside a job, it holds the job's runtime environment.

NAMES = {
    "ask_for_key": "ray.core.generated.gcs_service_pb2:InternalKVGetRequest",
    "ask_for_nodes": "ray.core.generated.gcs_service_pb2:GetAllNodeInfoRequest",
    "client_server": "ray._private.node:Node.start_ray_client_server",
    "dashboard": "ray._private.node:Node.start_api_server",
    "dashboard_kind": "ray._private.ray_constants:PROCESS_TYPE_DASHBOARD",
    "delete_key": "ray.experimental.internal_kv:_internal_kv_del",
    "find_heads": "ray._private.services:find_gcs_addresses",
    "head_client": "ray.experimental.internal_kv:internal_kv_get_gcs_client",
    "key_service": "ray.core.generated.gcs_service_pb2_grpc:InternalKVGcsServiceStub",
    "log_relay": "ray._private.node:Node.start_log_monitor",
    "monitor": "ray._private.node:Node.start_monitor",
    "no_crash_handler": "ray._private.ray_constants:RAY_DISABLE_FAILURE_SIGNAL_HANDLER",
    "node_service": "ray.core.generated.gcs_service_pb2_grpc:NodeInfoGcsServiceStub",
    "off_loopback": "ray._private.ray_constants:ENABLE_RAY_CLUSTER",
    "popen": "ray._private.services:ConsolePopen",
    "print": "ray._private.worker:print_to_stdstream",
    "probe_route": "ray._private.services:node_ip_address_from_perspective",
    "put_key": "ray.experimental.internal_kv:_internal_kv_put",
    "read_key": "ray.experimental.internal_kv:_internal_kv_get",
    "raylet_kind": "ray._private.ray_constants:PROCESS_TYPE_RAYLET",
    "start_command": f"{LAUNCHER}:start",
    "start_process": "ray._private.services:start_ray_process",
    "take_sigterm": "ray._private.utils:set_sigterm_handler",
    "token_loader": "ray._raylet:AuthenticationTokenLoader",
    "uv_hook": "ray._private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV",
}
_AGENT_FLAG = "--runtime_env_agent_command="
_AGENT_FLAGS = (_AGENT_FLAG, "--dashboard_agent_command=")
_REAPER = "ray_process_reaper.py"
_ANSWER_SECONDS = 2.0  # How long the head may take to answer.


@contextmanager
def as_driver(node_ip: str | None) -> Iterator[None]:
    """Set Ray up for our driver. Variables would come too late if the user's program has imported Ray.

    Args:
        node_ip: this machine's address in its cluster, or None to keep to loopback.
    """
    with (
        _replaced("off_loopback", node_ip is not None),
        _replaced("probe_route", _answer(node_ip)),
        _replaced("take_sigterm", _answer(None)),  # Ray would exit at once, with nothing saved.
        _replaced("no_crash_handler", True),  # It takes SIGTERM for a crash, and aborts 3 s later.
        _replaced("uv_hook", False),  # Otherwise, under `uv run`, each actor builds a fresh venv.
        _replaced("print", _answer(None)),  # Ray would print a page for each lost actor.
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
        closing.enter_context(_outliving_signals(start_new_session=own_sessions))
        yield


def leave_sigterm_alone() -> None:
    """Keep Ray from ever installing its SIGTERM handler in this worker process, since that handler exits."""
    setattr(*_owner_and_attribute("take_sigterm"), _answer(None))


def init(
    address: str,
    *,
    node_ip: str | None = None,
    temp_dir: str | None = None,
    memory: int | None = None,
    **options: Any,
) -> None:
    """`ray.init`, with three of its hidden arguments."""
    import ray

    hidden = {"_node_ip_address": node_ip, "_temp_dir": temp_dir, "_memory": memory}
    given: dict[str, Any] = {name: value for name, value in hidden.items() if value is not None}
    try:
        ray.init(address, **options, **given)
    except (RuntimeError, TypeError) as error:
        for name in given:
            if "keyword" in str(error) and name in str(error):
                raise _missing(f"argument {name} of ray.init") from error
        raise


def start_node(node_ip: str, arguments: list[str], on_raylet: Callable[[dict[str, str]], None]) -> None:
    """Run `ray start` with no server for ray:// clients and no call to outside addresses. No flag does that.

    The caller handles signals. `on_raylet` gets the raylet's flags, such as `node_id` and `gcs-address`.
    """
    start_process = _find("start_process")
    dashboard = _find("dashboard_kind")
    raylet = _find("raylet_kind")

    def start_less(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == raylet:
            on_raylet(dict(word.removeprefix("--").partition("=")[::2] for word in command))
        if process_type == dashboard:
            # Its usage module asks cloud metadata addresses where it runs, and reports to Ray's
            # makers even that reporting is off. Jobs need only these two modules.
            command = [*command, "--modules-to-load=JobHead,NodeHead"]
        # This agent listens where a flag says, and probes a route only to label its log.
        without_probe = f"{_AGENT_FLAG}env {'='.join(LOOPBACK_ONLY)} "
        command = [word.replace(_AGENT_FLAG, without_probe, 1) for word in command]
        return start_process(command, process_type, **options)

    with (
        _replaced("start_process", start_less),
        _replaced("take_sigterm", _answer(None)),
        _outliving_signals(),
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
    """Store a value in the head's key-value store."""
    _find("put_key")(key, value)


def read_key(key: str) -> bytes | None:
    value: bytes | None = _find("read_key")(key)
    return value


def delete_key(key: str) -> None:
    _find("delete_key")(key)


def ask_store(action: str, key: str, *more: Any) -> Any:
    """Call the key-value store's `get`, `put`, `del` or `keys`. Raise ConnectionError after 2 s."""
    return _ask_head_briefly(f"internal_kv_{action}", key.encode(), *more)


def living_jobs() -> set[str]:
    """Return the ids of the jobs whose driver is still connected."""
    brief = {"skip_submission_job_info_field": True, "skip_is_running_tasks_field": True}
    jobs = _ask_head_briefly("get_all_job_info", **brief)
    return {job.hex() for job, state in jobs.items() if not state.is_dead}


def end_node(node_id: str) -> None:
    """Have the head mark a node as dead, and tell its raylet to end."""
    _ask_head_briefly("drain_nodes", [bytes.fromhex(node_id)])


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


def _ask_head_briefly(method: str, *arguments: Any, **options: Any) -> Any:
    from ray.exceptions import RayError

    try:
        return getattr(_find("head_client")(), method)(*arguments, **options, timeout=_ANSWER_SECONDS)
    except RayError as error:
        raise ConnectionError(str(error)) from error


def _outliving_signals(**more: Any) -> Any:
    """Make Ray start its processes with the stopping signals blocked, and so end them by SIGKILL."""
    popen = _find("popen")

    def start(command: list[str], **options: Any) -> Any:
        if command[-1].endswith(_REAPER):
            # Outside Linux, the reaper ends Ray when its parent dies. For that it needs signals unblocked.
            process = popen(command, **(options | more | {"preexec_fn": _ignore_signals}))
        else:
            with signals.blocked_signals(), warnings.catch_warnings():
                # JAX warns of every fork. This child only sets its signals before it runs a program.
                warnings.filterwarnings("ignore", r"os\.fork\(\) was called", RuntimeWarning)
                process = popen([*map(_with_mortal_agent, command)], **(options | more))
        process.terminate = process.kill  # Otherwise Ray would wait a second for each process.
        return process

    return _replaced("popen", start)


def _with_mortal_agent(word: str) -> str:
    """If this word of the raylet's command starts an agent, make the agent end with the raylet."""
    if sys.platform != "linux" or not word.startswith(_AGENT_FLAGS):
        return word
    script = shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("ray_agent.py"))])
    return word.replace("=", f"={script} ", 1)


def _ignore_signals() -> None:
    for number in signals.STOPPING:
        signal.signal(number, signal.SIG_IGN)


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(NAMES[name])
    except (ImportError, AttributeError) as error:
        raise _missing(NAMES[name]) from error


def _replaced(name: str, value: Any) -> AbstractContextManager[None]:
    return temporary.attribute(*_owner_and_attribute(name), value)


def _owner_and_attribute(name: str) -> tuple[object, str]:
    _find(name)  # Setting a name that Ray has dropped would silently do nothing.
    module, _, path = NAMES[name].partition(":")
    owner, _, attribute = path.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{owner}"), attribute


def _answer(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def _missing(what: str) -> ConfigError:
    return ConfigError(f"Ray {version('ray')} has no {what}, which apex-rl needs: pip install '{TESTED}'")
