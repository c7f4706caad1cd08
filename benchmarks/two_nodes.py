"""A cluster of two nodes on this machine, each in a network namespace with no way out."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

HEAD, SECOND, ADDRESS = "10.77.0.1", "10.77.0.2", "10.77.0.1:6400"
SECONDS = 200


class NoNamespaces(OSError):
    pass


class Node:
    """A namespace, which a sleeping process holds open. Everything in it ends with it."""

    def __init__(self, closing, folder, unshare, variables):
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self.environment |= {"HOME": str(folder), "CUDA_VISIBLE_DEVICES": "", **variables}
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        script = "ip link set lo up && echo ready && exec sleep infinity"
        holder = subprocess.Popen([*unshare, "--net", "sh", "-c", script], stdout=subprocess.PIPE)
        closing.enter_context(holder)
        closing.callback(holder.kill)
        if not holder.stdout.readline():
            raise NoNamespaces("network namespaces are not allowed here")
        self.pid = holder.pid
        self._network = os.stat(f"/proc/{holder.pid}/ns/net").st_ino
        self.enter = ["nsenter", f"--target={holder.pid}", "--user", "--preserve-credentials"]
        closing.callback(self._kill_all)

    def start(self, words, **options):
        command = [*self.enter, "--net", *map(str, words)]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, **options)

    def run(self, line):
        with self.start(shlex.split(line), stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            output = process.communicate(timeout=SECONDS)[0].decode()
        if process.returncode:
            raise RuntimeError(f"`{line}` failed:\n{output}")
        return output

    def processes(self, role=None):
        """All that have been started in this namespace, or those that hold a `role`."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.stat(f"/proc/{process.pid}/ns/net").st_ino == self._network and process.pid != self.pid:
                    title = " ".join(process.cmdline())
                    if role is None or title.startswith(f"ray::Hosted{role.title()}"):
                        found.append(process)
        return found

    def _kill_all(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def two_nodes(folder, *, cpus=4, has_gpu=False, **variables):
    """Yield the head and a second node. `ip link set wire down` on that one cuts it off.

    `cpus` and `has_gpu` are what the second node declares to Ray. Its GPU is not a real one.
    """
    with ExitStack() as closing:
        head = Node(closing, folder, ["unshare", "--map-root-user"], variables)
        second = Node(closing, folder, [*head.enter, "unshare"], variables)
        head.run(f"ip link add wire type veth peer name wire netns {second.pid}")
        for node, ip in (head, HEAD), (second, SECOND):
            node.run(f"ip address add {ip}/24 dev wire")
            node.run("ip link set wire up")
            closing.callback(node.run, "apex cluster down")
        head.run("apex cluster up --port 6400 --cpus 4")
        gpu = """env RAY_OVERRIDE_RESOURCES='{"GPU": 1}' CUDA_VISIBLE_DEVICES=0""" if has_gpu else ""
        second.run(f"{gpu} apex cluster up --join {ADDRESS} --cpus {cpus}")
        yield head, second


@contextmanager
def paused(processes):
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()
