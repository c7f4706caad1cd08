"""The whole config: each package's section, and those of the run itself."""

import os
from functools import reduce
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, SerializeAsAny, field_validator

from actors.settings import (
    LARGEST_SEED,
    ActorSettings,
    AgentSettings,
    EnvSettings,
    EvalSettings,
    InfoKey,
    OutsideSettings,
)
from apex.datasets.settings import DataSettings
from apex.flows.flow import Flow
from apex.flows.offline import OfflineFlow
from apex.flows.queue import QueueFlow
from apex.flows.replay import ReplayFlow
from apex_plumbing.objects import ImportPath
from apex_plumbing.sections import NEVER, Section, between, positive, whole
from learner.registry import find_algorithm
from learner.settings import AlgoSettings, LearnerSettings, Switch, ValueSettings
from replay_service.settings import ReplaySettings

_EVAL_STOPS = ("eval_return", "eval_metric")

_Seconds = Annotated[float, positive(NEVER)]
_Limits = Annotated[dict[InfoKey, Annotated[float, between(-1e30, 1e30)]], Field(max_length=16)]


class StopSettings(Section):
    """The `stop` section. The first condition that is met ends the run."""

    env_steps: Annotated[int, whole(NEVER)] | None = None
    """Stops after exactly this many environment steps. If no stop is set at all, it is 200,000, or
    1,000 for each of `actors.envs` if that is more."""
    updates: Annotated[int, whole(NEVER)] | None = None
    """Stops after exactly this many updates. In an offline run it is 50,000, unless `stop.seconds` is set."""
    seconds: _Seconds | None = None
    """Stops this many seconds after training starts. A wait for outside simulators counts."""
    eval_return: Annotated[float, between(-NEVER, NEVER)] | None = None
    """Stops once an evaluation's mean return reaches this, within any `constraints`."""
    eval_metric: Annotated[float, between(-NEVER, NEVER)] | None = None
    """Stops once an evaluation's mean of `eval.metric` reaches this."""


class InitSettings(Section):
    """The `init` section."""

    run: Annotated[str, Field(min_length=1)] | None = None
    """A run, or one checkpoint, whose weights and normalisers this run starts from. Of a run it takes the
    best agent. See docs/changing.md#a-warm-start."""

    @field_validator("run", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value


class CheckpointSettings(Section):
    """The `checkpoint` section."""

    every_seconds: _Seconds | None = 60.0
    """Seconds between checkpoints. `null` saves only at the end, and with each new best agent."""
    replay: Switch = "auto"
    """Saves replay too, so that `apex resume` gets it back. `auto` does so as often as 2% of the run's time
    allows, and at the end, if it fits on the disk. See docs/faults.md#saved-replay."""


class MetricsSettings(Section):
    """The `metrics` section."""

    port: Annotated[int, whole(65535)] | None = None
    """Serves `/metrics` for Prometheus on this port."""
    host: str = "127.0.0.1"
    """The address that `metrics.port` listens on."""
    every_seconds: _Seconds = 1.0
    """Seconds between reports. Each evaluation adds a report. As a run ages, its files keep fewer of them.
    See docs/command.md#reports."""
    window: Annotated[int, whole(100_000)] = 100
    """The number of latest batches over which replay's means are taken. See docs/metrics.md."""
    info: Annotated[tuple[InfoKey, ...], Field(max_length=100)] = ()
    """Keys of `info` to report, from each episode's last step. `is_success` and `success` need no naming. See
    docs/evaluation.md#values-from-info."""


class FaultSettings(Section):
    """The `faults` section."""

    deadline_seconds: Annotated[float, between(0.01, 1e6)] = 60.0
    """A worker that is silent for this many seconds is replaced. The other deadlines are multiples of it. See
    docs/faults.md#deadlines."""
    restarts: Annotated[int, whole(NEVER, least=0)] = 5
    """How many times in a row a process may be replaced before the run fails."""


class Config(Section):
    """A run's settings. `apex.load_config` makes one from a preset or a file."""

    seed: Annotated[int, whole(LARGEST_SEED, least=0)] = 0
    """Every stream of random numbers in the run derives from it."""
    env: EnvSettings
    algo: SerializeAsAny[AlgoSettings] = AlgoSettings()
    views: dict[str, Any] = {}
    """Extra inputs for the network from the episode's past, such as `frames: 4`. A view reads at most 1,000
    steps. See docs/views.md#views."""
    connectors: tuple[ImportPath, ...] = ()
    """Functions that change an action on its way to the environment, each as `module:function`. See
    docs/views.md#connectors."""
    callbacks: tuple[ImportPath, ...] = ()
    """Functions that are called after each report, each as `module:function`. See docs/callbacks.md."""
    constraints: _Limits = {}
    """Limits, as `key: limit`. The key of `info` holds each step's cost, and the limit is on the mean of an
    episode's sum. See docs/limits.md."""
    agents: AgentSettings = AgentSettings()
    actors: ActorSettings = ActorSettings()
    outside: OutsideSettings = OutsideSettings()
    replay: ReplaySettings = ReplaySettings()
    data: DataSettings = DataSettings()
    learner: LearnerSettings = LearnerSettings()
    init: InitSettings = InitSettings()
    stop: StopSettings = StopSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()
    faults: FaultSettings = FaultSettings()

    _decided: dict[str, Any] = PrivateAttr({})  # By key, the value that each `auto` was given.

    def __eq__(self, other: object) -> bool:
        """Configs are equal if their values are, whichever of them were `auto`."""
        return isinstance(other, Config) and dict(self) == dict(other)

    def remembering(self, decided: dict[str, Any]) -> Self:
        config = self.model_copy()
        config._decided = decided
        return config

    def was_auto(self, key: str, value: Any) -> bool:
        """A value that `model_copy` has changed since then counts as asked for."""
        return key in self._decided and self._decided[key] == value

    @field_validator("constraints", mode="before")
    @classmethod
    def _with_dotted_keys(cls, value: Any) -> Any:
        """`constraints.outer.inner=1` arrives nested, and names one key of `info`."""
        if not isinstance(value, dict):
            return value
        limits: dict[Any, Any] = {}
        for key, limit in value.items():
            inner = cls._with_dotted_keys(limit)
            is_nested = isinstance(inner, dict) and inner
            limits |= {f"{key}.{name}": part for name, part in inner.items()} if is_nested else {key: limit}
        return limits

    @field_validator("algo", mode="before")
    @classmethod
    def _as_its_algorithms_section(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("name", "auto") != "auto":
            return find_algorithm(value["name"]).Settings.model_validate(value)
        return value

    @property
    def flow(self) -> Flow:
        """How steps reach the learner. This is the one place that chooses."""
        sections = (self.algo, self.actors, self.replay, self.data, self.learner, self.eval, self.outside)
        if on_policy := self.algo.on_policy():
            return QueueFlow(*sections, on_policy.rollout, on_policy.max_lag)
        return OfflineFlow(*sections) if self.is_offline else ReplayFlow(*sections)

    @property
    def is_offline(self) -> bool:
        """Whether the run has no workers, and learns from its dataset alone."""
        return self.actors.count == 0

    @property
    def task_name(self) -> str:
        return self.env.id or ("outside" if self.outside.address else "offline")

    @property
    def budget(self) -> int | None:
        """Where the run's steps end. An offline run takes none, so its updates count as its steps."""
        return getattr(self.stop, self.budget_key)

    @property
    def budget_key(self) -> str:
        """The name of those steps, in `stop` and in reports."""
        return self.flow.budget_key

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The keys of `info` that the user has named."""
        return tuple(dict.fromkeys(filter(None, [*self.metrics.info, self.eval.metric])))

    @property
    def cost_keys(self) -> tuple[str, ...]:
        """The keys of `constraints`, in an order that does not depend on how they were written."""
        return tuple(sorted(self.constraints))

    @property
    def eval_threads(self) -> int:
        return self.eval.threads or self.actors.threads

    @property
    def baseline_seed(self) -> int:
        """Without `eval.seed` no two evaluations play the same episodes, so baselines get their own."""
        return self.seed if self.eval.seed is None else self.eval.seed

    def unused(self) -> dict[str, str]:
        """The keys that cannot apply, each with the key that rules it out."""
        unused = self.algo.unused(self.replay.prioritized) | self.flow.unused()
        if self.data.path is None:
            unused["data.share"] = "data.path"
        if self.data.path is None and isinstance(self.algo, ValueSettings) and self.algo.imitation:
            unused["algo.imitation"] = "data.path"
        if self.eval.env.laid_over(self.env).id is None:
            unused |= dict.fromkeys(["env.kwargs", "env.wrappers"], "env.id")
        unused |= self._unused_outside()
        if self.learner.device == "cpu":
            unused["learner.pinned"] = "learner.device"
        if self.learner.device == "cpu" and self.learner.precision == "tf32":
            unused["learner.precision"] = "learner.device"
        if self.metrics.port is None:
            unused["metrics.host"] = "metrics.port"
        if not self.agents.past:
            unused |= dict.fromkeys(["agents.past_every", "agents.past_versions"], "agents.past")
        if self.eval.opponent is None:
            unused["eval.random_opening"] = "eval.opponent"
        if not (self.agents.fixed or self.agents.past or self.eval.opponent):
            unused["agents.teams"] = "eval.opponent"
        stops = [f"stop.{key}" for key in _EVAL_STOPS if getattr(self.stop, key) is not None]
        if self.eval.every_steps is None:
            unused |= dict.fromkeys(stops, "eval.every_steps")
        if self.eval.metric is None:
            unused["stop.eval_metric"] = "eval.metric"
        if self.eval.episodes == 0:
            keys = ["every_steps", "max_steps", "metric", "confirm", "opponent", "random_opening"]
            keys += ["seed", "baselines", "threads", "env.id", "env.kwargs", "env.wrappers"]
            unused |= dict.fromkeys([*stops, *(f"eval.{key}" for key in keys)], "eval.episodes")
        return unused

    def _unused_outside(self) -> dict[str, str]:
        spaces = ["outside.observation", "outside.action"]
        if self.outside.address is None:
            return dict.fromkeys(["outside.wait", *spaces], "outside.address")
        keys = ["actors.envs", "actors.threads"] + ["replay.hindsight"] * (self.replay.hindsight != 0)
        if self.eval.env.laid_over(self.env).id is None:  # The simulators choose the evaluations' episodes.
            keys += ["eval.seed", "eval.baselines", "eval.threads", "eval.env.kwargs", "eval.env.wrappers"]
        return dict.fromkeys(keys, "outside.address") | dict.fromkeys(spaces if self.env.id else [], "env.id")

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the keys that cannot apply."""
        data = self.model_dump()
        for key in self.unused():
            *sections, name = key.split(".")
            del reduce(dict.__getitem__, sections, data)[name]
        return data
