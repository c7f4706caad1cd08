"""Starts and ends this machine's node."""

import os
import shutil
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from apex.cluster import addresses, head, record, tokens
from apex.cluster.record import Record
from apex.outcome import RunError
from apex.plan import machine
from apex.runtime import process_tree
from apex.runtime.private_ray import NODE_ENVIRONMENT, short_temp_dir
from apex.runtime.ray_internals import LOOPBACK_ONLY
from apex.runtime.ray_leaving import SAVING_SECONDS
from apex.runtime.signals import deferred_signals
from apex_plumbing.sections import ConfigError

_JOBS_PORT = 8265
_STARTING_SECONDS = 120.0
_ENDING_SECONDS = 10.0
_IDLE_PROCESS_BYTES = 100 * 2**20


def start_head(host: str | None, port: int, cpus: int | None) -> Record:
    """Return once a new head is ready for nodes, runs and jobs."""
    _check_cpus(cpus)
    _check_free()
    stop()  # What is left of an earlier head may hold the port.
    ip = _own(host) if host else addresses.outward()
    try:
        addresses.free_port(ip, port)
    except OSError as error:
        raise ConfigError(f"cannot listen on port {port} ({error.strerror}); give another --port") from None
    jobs_port = addresses.free_port(ip)
    if port != _JOBS_PORT:
        with suppress(OSError):
            jobs_port = addresses.free_port(ip, _JOBS_PORT)
    flags = ["--head", f"--port={port}", "--no-monitor"]
    flags += ["--include-dashboard=true", f"--dashboard-host={ip}", f"--dashboard-port={jobs_port}"]
    return _start(ip, f"{ip}:{port}", tokens.find() or tokens.make(), cpus, flags)


def join(address: str, host: str | None, cpus: int | None) -> Record:
    """Return once this machine is a node of the cluster whose head is at `address`."""
    _check_cpus(cpus)
    _check_free()
    ip = _own(host) if host else None
    found = head.reach(address)
    head_ip = found.members[0].ip
    ip = ip or addresses.towards(addresses.split(found.address)[0])
    if addresses.LOOPBACK in (ip, head_ip):
        raise ConfigError(
            f"a node on {addresses.LOOPBACK} is out of other nodes' reach; give the head and this node "
            "each a --host on the network between them"
        )
    assert found.token is not None  # `_check_free` has refused RAY_AUTH_MODE=disabled.
    return _start(ip, found.address, found.token, cpus, [f"--address={found.address}"])


def hold(node: Record) -> None:
    """Stay for as long as the node does, and end it on a signal: containers and Slurm need that."""
    with deferred_signals() as check:
        try:
            while node.is_up:
                check()
                time.sleep(0.5)
            time.sleep(1)  # If `apex cluster down` ended the node, it is about to remove the record.
            check()  # A signal to every process may have reached the node first.
            if record.load() == node:
                raise RunError(f"the node ended. Its last words:\n{_last_words()}")
        finally:
            _end(node)


def stop() -> Record | None:
    """End this machine's node, if `up` started one, and return what was known of it."""
    if node := record.load():
        _end(node)
    return node


def _check_cpus(cpus: int | None) -> None:
    most = max(machine.cores(), machine.memory() // _IDLE_PROCESS_BYTES)
    if cpus is not None and cpus > most:
        raise ConfigError(
            f"--cpus {cpus} is above {most}: Ray starts a process for each, and no more fit here"
        )


def _check_free() -> None:
    """Refuse to start a second node, unless the first is useless because its head no longer knows it."""
    if tokens.is_disabled():
        raise ConfigError("RAY_AUTH_MODE=disabled, but `apex cluster up` always asks for a token; unset it")
    node = record.load()
    if node is None or not node.is_up:
        return
    try:
        is_member = head.reach(node.head).has_node(node.host)
    except ConfigError as error:  # The fault may pass, so only the user may end the node.
        cause = str(error).partition("; ")[0]
        raise ConfigError(
            f"this machine still runs a node, which seems to have lost its head: {cause}. "
            "End it with `apex cluster down`, and then run this again"
        ) from None
    if is_member:
        raise ConfigError(
            f"this machine is already a node of the cluster at {node.head}; `apex cluster down` ends that"
        )
    warnings.warn(f"the head at {node.head} does not know this machine's old node, which ends", stacklevel=3)


def _own(host: str) -> str:
    if not addresses.is_local(ip := addresses.resolve(host)):
        raise ConfigError(f"--host {host} is not an address of this machine; {addresses.outward()} is one")
    return ip


def _start(ip: str, head_address: str, token: tokens.Token, cpus: int | None, flags: list[str]) -> Record:
    stop()
    offer = machine.offer()
    _remove_record()
    tokens.store(token, tokens.node_file())
    temp_dir = short_temp_dir()
    flags = [*flags, "--block", f"--node-ip-address={ip}", f"--temp-dir={temp_dir}"]
    # Port 0 is any free one, so that another Ray on this machine is no obstacle.
    flags += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
    flags += ["--include-log-monitor=false", f"--num-cpus={offer.cpus if cpus is None else cpus}"]
    flags += [f"--num-gpus={offer.gpus}", f"--memory={offer.memory}"]
    if offer.object_store:
        flags.append(f"--object-store-memory={offer.object_store}")
    with deferred_signals() as check, (record.folder() / "node.log").open("wb") as log:
        daemon = subprocess.Popen(
            [sys.executable, "-m", "apex.cluster.daemon", ip, *flags],
            cwd=temp_dir,  # Not the user's folder, where a module could hide one of Ray's or ours.
            env=_environment(ip, token),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        parent = psutil.Process(daemon.pid)
        node = Record(ip, head_address, str(temp_dir), [(parent.pid, record.birth(parent))])
        try:
            node.save()
            deadline = time.monotonic() + _STARTING_SECONDS
            while not (temp_dir / record.READY).exists():
                check()
                if daemon.poll() is not None or time.monotonic() > deadline:
                    words = _last_words()
                    is_version = "Version mismatch" in words or "which apex-rl needs" in words
                    kind = ConfigError if is_version else RunError
                    raise kind(f"the node did not start. Its last words:\n{words}")
                time.sleep(0.1)
            processes = list(node.processes)
            for child in parent.children(recursive=True):
                with suppress(psutil.Error, OSError):
                    processes.append((child.pid, record.birth(child)))
            replace(node, processes=processes).save()
        except BaseException:
            _end(node)
            raise
    return record.load() or node


def _environment(ip: str, token: tokens.Token) -> dict[str, str]:
    environment = os.environ | NODE_ENVIRONMENT | {"RAY_AUTH_TOKEN": token.secret}
    environment.pop("RAY_ADDRESS", None)  # It tells clients where to go, and may name another cluster.
    variable, loopback = LOOPBACK_ONLY
    environment[variable] = loopback if ip == addresses.LOOPBACK else "1"
    # A job's `python3` must be this one, whether or not its environment is activated.
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    if paths := environment.get("PYTHONPATH"):
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return environment


def _end(node: Record) -> None:
    """Ask the daemon to leave the cluster, then kill what is left of the node. Ctrl-C cuts the wait short."""
    processes = process_tree.with_descendants(node.alive())
    try:
        if node.is_up:
            daemon = node.alive()[:1]
            with suppress(psutil.NoSuchProcess, IndexError):
                daemon[0].terminate()
            waiting = Path(node.temp_dir, record.WAITING)
            if not _wait_for_exit(daemon, _ENDING_SECONDS, unless=waiting.exists) and waiting.exists():
                print(f"waiting for the cluster's runs, for {SAVING_SECONDS} s at most", file=sys.stderr)
                _wait_for_exit(daemon, SAVING_SECONDS + _ENDING_SECONDS)
    finally:
        processes = process_tree.with_descendants(processes)
        process_tree.kill(processes)
        _wait_for_exit(processes, _ENDING_SECONDS)
        _remove_temp_dir(Path(node.temp_dir))
        if (current := record.load()) is None or current.temp_dir == node.temp_dir:
            _remove_record()


def _wait_for_exit(
    processes: list[psutil.Process], seconds: float, unless: Callable[[], bool] = lambda: False
) -> bool:
    """Return whether they have ended. psutil would wait for zombies, which some containers never reap."""

    def runs(process: psutil.Process) -> bool:
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + seconds
    while any(map(runs, processes)):
        if time.monotonic() > deadline or unless():
            return False
        time.sleep(0.05)
    return True


def _remove_temp_dir(folder: Path) -> None:
    """Remove only Ray's files and ours. The node's processes work here, so users' code may add others."""
    for session in folder.glob("session_????-??-??_*"):
        shutil.rmtree(session, ignore_errors=True)
    _remove(folder, "session_latest", "prom_metrics_service_discovery.json", record.READY, record.WAITING)


def _remove_record() -> None:
    _remove(record.folder(), "node.json", "node.log", tokens.node_file().name)


def _remove(folder: Path, *names: str) -> None:
    """Remove these files, and then the folder if it holds no others."""
    for name in names:
        with suppress(OSError):
            (folder / name).unlink()
    with suppress(OSError):
        folder.rmdir()


def _last_words() -> str:
    with suppress(OSError):
        lines = (record.folder() / "node.log").read_text(errors="replace").strip().splitlines()
        return "\n".join(lines[-12:])
    return ""
