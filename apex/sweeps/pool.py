"""Hands a sweep's runs to long-lived Ray actors, and replaces the actors that are lost."""

import os
import signal
import zlib
from collections import Counter, deque
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from apex.cluster.jobs import STOPPING_SECONDS
from apex.outcome import Interrupted, RunError
from apex.runtime.ray_core import RayCore
from apex.runtime.ray_host import HostedRun, import_path
from apex.runtime.ray_nodes import Nodes
from apex.sweeps import transfer
from apex.sweeps.folder import SweepFolder
from apex.sweeps.job import Ending, Job
from apex.sweeps.progress import Progress
from apex.sweeps.runner import Place, Runner
from apex.sweeps.shares import Share
from apex_plumbing import clock
from apex_plumbing.links import Lost
from apex_plumbing.sections import ConfigError

ATTEMPTS = 3  # How often one command tries a run whose process keeps being lost.
_POLL_SECONDS = 1.0
_HEAD_SECONDS = 30.0  # How long Ray's head may be silent.


@dataclass(eq=False)
class _Process:
    """An actor, and the one call that is open to it."""

    core: RayCore
    call: Future[Any]
    asked: float  # When that call was made, by `clock.awake`.
    phase: Literal["placing", "building", "locating", "training"] = "placing"
    place: Place | None = None
    job: Job | None = None
    # These two are for a node that shares no disk with the sweep.
    scratch: str = ""  # Where the job's folder is on that node.
    sent: dict[str, int] = field(default_factory=dict)  # The CRC-32 of each file that was sent there.


class Pool:
    """Trains the runs of one share. It calls `check` once a second, which may raise to stop the sweep."""

    def __init__(
        self,
        share: Share,
        folder: SweepFolder,
        progress: Progress,
        check: Callable[[], None],
        autoscaled: bool,
    ) -> None:
        import ray

        self._ray: Any = ray
        self._share = share
        self._folder = folder
        self._progress = progress
        self._check = check
        self._nodes = Nodes(ray, _HEAD_SECONDS)
        self._room_seconds = max(job.deadlines.room(autoscaled) for job in share.jobs)
        self._answer_seconds = max(job.deadlines.build("learner") for job in share.jobs)
        self._waiting = deque(share.jobs)
        self._attempts = Counter[str]()
        self._processes: list[_Process] = []
        self._failed_starts_in_a_row = 0
        self._last_busy = clock.awake()

    def run(self) -> None:
        try:
            while self._waiting or self._training():
                self._fill()
                self._poll()
        except Interrupted as stop:
            if not stop.repeated:
                self._stop_runs()
            raise
        finally:
            if self._nodes.what_ended() is None:  # A call to a Ray that has ended would end this process.
                for process in list(self._processes):
                    self._end(process)

    def _training(self) -> list[_Process]:
        return [process for process in self._processes if process.phase == "training"]

    def _fill(self) -> None:
        share = self._share
        wanted = min(share.count, len(self._training()) + len(self._waiting))
        for process in reversed(self._processes.copy()):
            if len(self._processes) > wanted and process.phase == "placing":
                self._end(process)  # Otherwise an autoscaler would bring a node for it.
        while len(self._processes) < wanted:
            host = self._ray.remote(
                max_restarts=0,
                max_task_retries=0,
                num_cpus=share.cpus,
                num_gpus=share.gpus,
                memory=share.memory or None,
                scheduling_strategy="SPREAD",
            )(HostedRun)
            core = RayCore(host.remote(import_path(), 0))
            self._processes.append(_Process(core, core.placed(), clock.awake()))

    def _poll(self) -> None:
        wait([process.call for process in self._processes], _POLL_SECONDS, FIRST_COMPLETED)
        self._check()  # This comes first, since a signal to a whole container ends the actors too.
        if ended := self._nodes.what_ended():
            raise RunError(f"Ray's {ended} is gone; once it is back, the same command goes on with the sweep")
        if any(process.phase != "placing" for process in self._processes):
            self._last_busy = clock.awake()
        elif clock.awake() - self._last_busy > self._room_seconds:
            share = self._share
            raise RunError(
                f"no node had room for a run in {self._room_seconds:.3g} s (faults.deadline_seconds): "
                f"it needs {share.cpus:.0f} CPUs, {share.gpus} GPUs and {share.memory / 2**30:.1f} GiB"
            )
        for process in list(self._processes):
            is_starting = process.phase in ("building", "locating")
            if process.call.done():
                self._answered(process)
            elif is_starting and clock.awake() - process.asked > self._answer_seconds:
                self._failed_to_start(process, f"it gave no answer in {self._answer_seconds:.3g} s")

    def _answered(self, process: _Process) -> None:
        process.asked = clock.awake()
        if process.phase == "training":
            if self._settle(process).status == "finished":
                self._hand_out(process)
            else:
                self._end(process)  # Whatever broke the run may have left its mark on the process.
        elif error := process.call.exception():
            self._failed_to_start(process, str(error))
        elif process.phase == "placing":
            process.phase = "building"
            process.call = process.core.build(partial(Runner, self._folder))
        elif process.phase == "building":
            process.phase = "locating"
            process.call = process.core.call("place")
        else:
            process.place = process.call.result()
            self._failed_starts_in_a_row = 0
            self._hand_out(process)

    def _hand_out(self, process: _Process) -> None:
        assert process.place is not None
        while self._waiting:
            job = self._waiting.popleft()
            try:
                aside = self._folder.make_room(job.name)
            except (ConfigError, OSError) as error:
                self._progress.ended(job, Ending("failed", str(error)))
                continue
            process.phase = "training"
            process.job = job
            self._attempts[job.name] += 1
            self._progress.started(job, aside, process.place.shares_disk)
            if process.place.shares_disk:
                process.call = process.core.call("run_in_place", job)
            else:
                process.call = self._run_in_scratch(process, job)
            return
        self._end(process)

    def _run_in_scratch(self, process: _Process, job: Job) -> Future[Ending]:
        """Send what the run's folder holds, and start the run. If sending fails, so does the attempt."""
        process.sent = {}
        try:
            process.scratch = self._ask(process, "make_scratch", job.name)
            for piece in transfer.pieces(self._folder.path / job.name):
                process.sent[piece.name] = zlib.crc32(piece.content, process.sent.get(piece.name, 0))
                self._ask(process, "receive", piece)
        except (Lost, OSError) as error:
            failed = Future[Ending]()
            failed.set_exception(error)
            return failed
        return process.core.call("run_in_scratch", job)

    def _fetch_folder(self, process: _Process, job: Job) -> None:
        incoming = iter(partial(self._ask, process, "next_piece"), None)
        try:
            transfer.replace_folder(self._folder.path / job.name, incoming, process.sent)
        except OSError as error:
            raise OSError(f"cannot fetch the run's folder from {process.scratch}: {error}") from error

    def _ask(self, process: _Process, method: str, *args: Any) -> Any:
        call = process.core.call(method, *args)
        deadline = clock.awake() + self._answer_seconds
        while not wait([call], clock.TICK).done:
            if clock.awake() > deadline:
                raise Lost(f"its process gave no answer in {self._answer_seconds:.3g} s")
        return call.result()

    def _settle(self, process: _Process) -> Ending:
        job = process.job
        assert job is not None
        ending = self._received(process)
        if ending.status != "lost":
            self._progress.ended(job, ending)
        elif self._attempts[job.name] < ATTEMPTS:
            self._progress.say(f"{job.name}: {ending.text}; it will be tried again")
            self._waiting.append(job)
        else:
            self._progress.ended(job, Ending("failed", f"{ending.text}, in each of {ATTEMPTS} attempts"))
        return ending

    def _received(self, process: _Process) -> Ending:
        """Return how the process's attempt ended, once the run's folder is in the sweep's."""
        assert process.job is not None
        try:
            ending: Ending = process.call.result()
            if process.scratch:
                self._fetch_folder(process, process.job)
        except Lost as error:
            return Ending("lost", str(error))
        except Exception as error:
            return Ending("failed", f"{type(error).__name__}: {error}")
        return ending

    def _failed_to_start(self, process: _Process, cause: str) -> None:
        self._end(process)
        self._failed_starts_in_a_row += 1
        if self._failed_starts_in_a_row >= ATTEMPTS * self._share.count:
            self._stop_runs()
            raise RunError(f"no process could be started for the sweep's runs: {cause}")
        self._progress.say(f"a process for the sweep's runs did not start: {cause}")

    def _stop_runs(self) -> None:
        """An actor that trains takes no call, so a task on its node sends the signal that makes it save."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        training = self._training()
        if not training or self._nodes.what_ended():
            return
        self._progress.say("saving the runs under way")
        send = self._ray.remote(num_cpus=0, max_retries=0)(lambda pid: os.kill(pid, signal.SIGTERM))
        for process in training:
            if process.place is not None and not process.call.done():
                node = NodeAffinitySchedulingStrategy(process.place.node, soft=False)
                send.options(scheduling_strategy=node).remote(process.place.pid)
        wait([process.call for process in training], STOPPING_SECONDS)
        for process in training:
            if process.job and process.call.done() and (ending := self._received(process)).status == "failed":
                self._progress.say(f"{process.job.name} failed: {ending.text}")

    def _end(self, process: _Process) -> None:
        self._processes.remove(process)
        self._ray.kill(process.core.actor)
