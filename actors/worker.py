"""The acting core: collects what a request allows, and pushes it to the shards."""

import math
import traceback
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from actors.agent import TrainedPolicy
from actors.collect_stats import CollectStats
from actors.env_calls import EnvCall, EnvCallError
from actors.envs.making.factory import EnvFactory
from actors.envs.stepping.stepper import first_episode
from actors.hindsight.relabeller import Hindsight, Relabeller
from actors.opponents.matchmakers import PastMatchmaker
from actors.opponents.pool import PastVersion, Result
from actors.outside.spec import OutsideReport, OutsideSpec
from actors.recording.outbox import Outbox
from actors.recording.recorder import Recorder
from actors.recording.sender import Sender
from actors.rollout import Rollout, Rounds
from actors.scanning import CompileActing, Scanner
from actors.worker_agent import WorkerAgent
from apex_plumbing.allocator import keep_freed_memory
from apex_plumbing.links import Handle
from apex_plumbing.sections import ConfigError
from apex_plumbing.seeds import derive_seed
from replay_service.data.layout import Layout
from replay_service.data.roster import DEFAULT_POLICY, Roster
from replay_service.messages import Weights


@dataclass(frozen=True)
class CollectRequest:
    """Asks a worker to take `steps` environment steps.

    Attributes:
        epsilons: each environment's chance of a random action.
        seconds: return early, with fewer steps, after this long.
        flush: afterwards send the steps that still wait for their lookahead.
        env_calls: the methods to call on every environment first.
        pool: by its number, each past version's chance of being drawn.
        deep: for each environment, whether it follows a member of deep exploration.
    """

    steps: int
    epsilons: np.ndarray
    seconds: float = math.inf
    flush: bool = False
    env_calls: tuple[EnvCall, ...] = ()
    pool: Mapping[int, float] = field(default_factory=dict)
    deep: np.ndarray | bool = False


@dataclass(frozen=True)
class CollectResult:
    """A worker's answer to a request.

    Attributes:
        inserted: by policy, the live steps that shards have acknowledged since the last result.
        unanswered: the shards that have yet to acknowledge a chunk.
        notes: the means of the policy's scalar notes.
        out_of_reach: the shards that have long given no answer.
        notices: what the user should be told, once.
        results: how the games against past versions ended.
        outside: news of the simulators that connect from outside.
    """

    collected: CollectStats
    inserted: Counter[str]
    unanswered: tuple[int, ...]
    notes: dict[tuple[str, str], float]
    out_of_reach: tuple[int, ...] = ()
    notices: tuple[str, ...] = ()
    results: tuple[Result, ...] = ()
    outside: OutsideReport | None = None


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker is made from.

    Attributes:
        resets_at_once: an environment starts its next episode within the step that ends one.
        may_lag: the seconds by which an environment in a thread may fall behind the others. With None, they
            all wait for each other.
        tables: for each table of the shards, its policies' layouts.
        chunk_steps: the most steps in a chunk.
        round_steps: the most steps whose rows it gathers before it sends them, however long the request.
        deadline: the seconds that a shard may take to answer.
        seed: the run's seed.
        outside: takes the place of `envs`, for an `OutsideWorker`.
        compile_acting: makes one program of a policy and JAX environments.
    """

    envs: EnvFactory | None
    env_count: int
    roster: Roster
    resets_at_once: bool
    may_lag: float | None
    policies: Callable[[], Mapping[str, TrainedPolicy]]
    tables: Sequence[Mapping[str, Layout]]
    chunk_steps: int
    round_steps: int
    prioritized: bool
    hindsight: Hindsight | None
    deadline: float
    seed: int
    outside: OutsideSpec | None = None
    compile_acting: CompileActing | None = None


class Worker:
    """Sends its chunks to the shards in rotation. It takes no step while a chunk has no shard to go to.

    `serial` numbers all the workers that the run has started, so no two share a seed or an episode's id.
    """

    def __init__(self, spec: WorkerSpec, serial: int, shards: Sequence[Handle]) -> None:
        assert spec.envs is not None
        self._seed = derive_seed(spec.seed, "worker", serial)
        self._policies = spec.policies()
        self._outbox = Outbox(shards, spec.deadline, serial)
        self._sender = Sender(self._outbox, self._policies, spec.tables, spec.prioritized)
        self._stepper = spec.envs.stepper(
            spec.env_count,
            spec.roster,
            spec.resets_at_once,
            seed=derive_seed(spec.seed, "envs", serial),
            may_lag=spec.may_lag,
        )
        matchmaker = self._stepper.matchmaker
        self._past = matchmaker if isinstance(matchmaker, PastMatchmaker) else None
        self._stepper.next_episode = first_episode(serial)
        recorders = [
            Recorder(layouts, partial(self._sender.send, table), spec.chunk_steps)
            for table, layouts in enumerate(spec.tables)
        ]
        self._relabeller = None
        if spec.hindsight:
            layouts = spec.tables[0]
            own = Recorder(layouts, partial(self._sender.send_relabelled, 0), spec.chunk_steps)
            self._relabeller = Relabeller(
                spec.hindsight, self._stepper, layouts[DEFAULT_POLICY], own, self._seed
            )
        self._is_deep = np.zeros(spec.env_count, bool)
        scannable = self._stepper.scannable()
        self._scanner = Scanner(scannable, spec.compile_acting) if scannable and spec.compile_acting else None
        self._rollout = Rollout(
            self._stepper,
            self._policies,
            recorders,
            notes=True,
            ahead=spec.prioritized,
            relabeller=self._relabeller,
            make_agent=partial(WorkerAgent, is_deep=self._is_deep, has_limits=bool(spec.roster.costs)),
            scanner=self._scanner,
        )
        self._rounds = Rounds(spec.round_steps, self._has_room)
        self._started = False
        keep_freed_memory()

    @property
    def turns(self) -> int:
        return self._rollout.turns

    def collect(
        self, request: CollectRequest, weights: Mapping[str, Weights] | None, *past: PastVersion
    ) -> CollectResult:
        """`weights` is None when this worker has the newest already. `past` are the versions it lacks."""
        if request.env_calls and not self._started:
            self._stepper.reset(self._seed)  # A method may count on an episode being under way.
        for method, args, kwargs in request.env_calls:
            try:
                self._stepper.call(method, *args, **kwargs)
            except Exception as error:
                cause = str(error) if isinstance(error, ConfigError) else traceback.format_exc().strip()
                raise EnvCallError(method, cause) from None
        if not self._started:
            self._started = True
            self._rollout.reset(self._seed)
        if self._past and request.pool:
            self._past.update(request.pool, past, request.epsilons)
        for policy, newest in (weights or {}).items():
            self._policies[policy].load(newest)
            self._rollout.versions[policy] = newest.version
        steps = request.steps if self._has_room() else 0
        self._is_deep[:] = request.deep
        exploration = dict.fromkeys(self._policies, (True, request.epsilons))
        collected = self._rollout.steps(
            steps, exploration, seconds=request.seconds, flush=request.flush, rounds=self._rounds
        )
        if request.flush:
            self._outbox.push(everything=True)
        return CollectResult(
            collected,
            self._outbox.take_inserted(),
            self._outbox.unanswered,
            dict(self._sender.notes),
            self._outbox.out_of_reach,
            tuple(notice for part in (self._relabeller, self._scanner) if part for notice in part.notices),
            self._past.take_results() if self._past else (),
        )

    def connect(self, index: int, shard: Handle) -> None:
        self._outbox.connect(index, shard)

    def close(self) -> None:
        self._stepper.close()

    def _has_room(self) -> bool:
        self._outbox.open()
        return not self._outbox.is_full
