"""The acting core of a run whose simulators connect from outside.

A robot cannot wait for the driver's next request, or for a shard. So a thread of its own answers all the
time, and a request only collects the steps that have gathered.
"""

import asyncio
import socket
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

from actors.collect_stats import CollectStats
from actors.env_calls import EnvCallError
from actors.envs.stepping.stepper import first_episode
from actors.outside.server import Server
from actors.outside.spec import OutsideReport
from actors.outside.trainee import Evaluation, Trainee
from actors.recording.outbox import Outbox
from actors.recording.recorder import Recorder
from actors.recording.sender import Sender
from actors.rollout import stats_of
from actors.worker import CollectRequest, CollectResult, WorkerSpec
from apex_plumbing.allocator import keep_freed_memory
from apex_plumbing.links import Handle
from apex_plumbing.seeds import derive_seed
from replay_service.data.roster import DEFAULT_POLICY
from replay_service.data.spec import Columns
from replay_service.messages import Weights

_CLOSING_SECONDS = 2.5


class OutsideWorker:
    """It takes the calls of a `Worker`. In a run with no environment, it takes an `Evaluator`'s too."""

    def __init__(self, spec: WorkerSpec, serial: int, shards: Sequence[Handle]) -> None:
        assert spec.outside is not None
        self._spec = outside = spec.outside
        self._names = spec.roster.names
        policies = spec.policies()
        self._policy = policies[DEFAULT_POLICY]
        self._evaluated = spec.policies()[DEFAULT_POLICY]
        self._outbox = Outbox(shards, spec.deadline, serial)
        self._sender = Sender(self._outbox, policies, spec.tables, spec.prioritized)
        self._recorder = Recorder(spec.tables[0], partial(self._sender.send, 0), spec.chunk_steps)
        seed = derive_seed(spec.seed, "worker", serial)
        self._trainee = Trainee(
            outside, self._policy, self._evaluated, spec.env_count, first_episode(serial), seed
        )
        self.turns = 0
        self._has_told_of_errors = False
        self._cpu_seconds = time.process_time()

        listening = socket.create_server((_address_towards(outside.driver_ip), 0))
        self._address = listening.getsockname()
        self._loop = asyncio.new_event_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, args=(listening,), name="outside", daemon=True)
        self._thread.start()
        keep_freed_memory()

    def collect(self, request: CollectRequest, weights: Mapping[str, Weights] | None) -> CollectResult:
        trainee = self._trainee
        self._check()
        for method, *_ in request.env_calls:
            raise EnvCallError(method, "simulators that connect from outside have no methods to call")
        with trainee.lock:
            if weights:
                self._policy.load(weights[DEFAULT_POLICY])
                trainee.version = weights[DEFAULT_POLICY].version
            if request.flush:
                trainee.is_collecting = False
                trainee.count("steps_dropped", trainee.backlog.discard())
            else:
                trainee.epsilons[:] = request.epsilons
                trainee.is_deep[:] = request.deep
        self._outbox.open()
        steps = self._gather(0 if self._outbox.is_full else request.steps, request.seconds)
        self._recorder.cut(flush=request.flush)
        if request.flush:
            self._outbox.push(everything=True)
            self._loop.call_soon_threadsafe(trainee.answer_waiting)
        with trainee.lock:
            ended = list(trainee.ended)
            trainee.ended.clear()
            counts, trainee.counts = trainee.counts, Counter()
        return CollectResult(
            self._stats(steps, ended, self._busy_seconds()),
            self._outbox.take_inserted(),
            self._outbox.unanswered,
            dict(self._sender.notes),
            self._outbox.out_of_reach,
            self._notices(),
            outside=OutsideReport(self._address, trainee.connections, counts),
        )

    def evaluate(
        self, seed: int, weights: Mapping[str, Weights] | None, seconds: float
    ) -> CollectStats | None:
        """The simulators choose their own episodes, so `seed` has no say."""
        with self._trainee.lock:
            if weights:
                self._evaluated.load(weights[DEFAULT_POLICY])
            self._trainee.evaluation = Evaluation(self._spec.eval_episodes)
        return self.go_on(seconds)

    def go_on(self, seconds: float) -> CollectStats | None:
        """None while episodes are missing. A result with none says that no simulator is left to play them."""
        trainee = self._trainee
        self._check()
        time.sleep(min(seconds, self._spec.call_seconds) / 4)
        with trainee.lock:
            evaluation = trainee.evaluation
            assert evaluation is not None
            is_complete = len(evaluation.ended) >= evaluation.episodes
            evaluation.lanes &= (playing := trainee.playing())  # Another plays in a stalled one's place.
            if not is_complete and (trainee.connections if trainee.is_collecting else playing):
                return None
            trainee.evaluation = None
        return self._stats(0, evaluation.ended if is_complete else [], 0.0)

    def connect(self, index: int, shard: Handle) -> None:
        self._outbox.connect(index, shard)

    def close(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join(_CLOSING_SECONDS)

    def _serve(self, listening: socket.socket) -> None:
        async def serve() -> None:
            spec = self._spec
            server = Server(self._trainee, spec.access, spec.idle_seconds, password=spec.password)
            await server.run(listening, self._stop)

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(serve())

    def _check(self) -> None:
        self.turns += 1
        if self._trainee.failure:
            raise self._trainee.failure
        if not self._thread.is_alive():
            raise RuntimeError("the thread that answers the simulators has ended")

    def _gather(self, wanted: int, seconds: float) -> int:
        """Give the recorder up to `wanted` steps, as they come."""
        trainee = self._trainee
        end = time.monotonic() + min(seconds, self._spec.call_seconds)
        gathered = 0
        while gathered < wanted:
            with trainee.lock:
                entries, steps = trainee.backlog.take(wanted - gathered)
                gathered += steps
                trainee.wanted = min(wanted - gathered, self._spec.backlog_steps // 2)
                trainee.has_steps.clear()
            if self._spec.waits:
                self._loop.call_soon_threadsafe(trainee.answer_waiting)
            for rows in entries:
                self._recorder.add({DEFAULT_POLICY: rows})
            if gathered == wanted or (left := end - time.monotonic()) <= 0:
                break
            trainee.has_steps.wait(left)
        return gathered

    def _busy_seconds(self) -> float:
        """A call mostly waits, so the CPU time tells better whether more workers are needed."""
        before, self._cpu_seconds = self._cpu_seconds, time.process_time()
        return self._cpu_seconds - before

    def _stats(self, steps: int, ended: list[Columns], seconds: float) -> CollectStats:
        return stats_of(ended, self._names, steps, steps, seconds)

    def _notices(self) -> tuple[str, ...]:
        if self._has_told_of_errors or self._trainee.first_error is None:
            return ()
        self._has_told_of_errors = True
        return (f"a simulator sent a bad message, which ended its episode: {self._trainee.first_error}",)


def _address_towards(ip: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((ip, 1))  # Picks a route, and sends nothing.
        return str(probe.getsockname()[0])
