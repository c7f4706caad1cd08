"""The whole config: each package's section, and those of the run itself."""

from typing import Annotated, Any

from pydantic import SerializeAsAny, field_validator

from actors.settings import ActorSettings, AgentSettings, EnvSettings, EvalSettings
from learner.algorithm import find_algorithm
from learner.settings import CUDA_ONLY, AlgoSettings, LearnerSettings
from replay_service.settings import NEVER, ReplaySettings, Section, between, positive, whole

LARGEST_SEED = 2**128  # As much entropy as numpy's SeedSequence draws.

_Seconds = Annotated[float, positive(NEVER)]


class StopSettings(Section):
    """The `stop` section. The first condition that is met ends the run."""

    env_steps: Annotated[int, whole(NEVER)] | None = None
    seconds: _Seconds | None = None
    eval_return: Annotated[float, between(-NEVER, NEVER)] | None = None


class CheckpointSettings(Section):
    """The `checkpoint` section."""

    every_seconds: _Seconds | None = 60.0
    replay: bool = False


class MetricsSettings(Section):
    """The `metrics` section."""

    port: Annotated[int, whole(65535)] | None = None
    host: str = "127.0.0.1"
    every_seconds: _Seconds = 1.0
    window: Annotated[int, whole(100_000)] = 100


class FaultSettings(Section):
    """The `faults` section."""

    deadline_seconds: Annotated[float, positive(1e6)] = 60.0
    restarts: Annotated[int, whole(NEVER, least=0)] = 5


class Config(Section):
    """A run's settings. `apex.load_config` makes one from a preset or a file."""

    seed: Annotated[int, whole(LARGEST_SEED, least=0)] = 0
    env: EnvSettings
    algo: SerializeAsAny[AlgoSettings] = AlgoSettings()
    views: dict[str, Any] = {}
    connectors: tuple[str, ...] = ()
    agents: AgentSettings = AgentSettings()
    actors: ActorSettings = ActorSettings()
    replay: ReplaySettings = ReplaySettings()
    learner: LearnerSettings = LearnerSettings()
    stop: StopSettings = StopSettings()
    eval: EvalSettings = EvalSettings()
    checkpoint: CheckpointSettings = CheckpointSettings()
    metrics: MetricsSettings = MetricsSettings()
    faults: FaultSettings = FaultSettings()

    @field_validator("algo", mode="before")
    @classmethod
    def _as_its_algorithms_section(cls, value: Any) -> Any:
        if isinstance(value, dict) and value.get("name", "auto") != "auto":
            return find_algorithm(value["name"]).Settings.model_validate(value)
        return value

    def unused(self) -> dict[str, str]:
        """The keys that cannot apply, each with the key that rules it out."""
        unused = self.algo.unused(self.replay.prioritized)
        if not self.replay.prioritized:
            unused |= dict.fromkeys(["replay.alpha", "replay.beta"], "replay.prioritized")
        if self.algo.on_policy():
            replay = [f"replay.{key}" for key in ReplaySettings.model_fields if key != "shards"]
            unused |= dict.fromkeys([*replay, "learner.prefetch", "checkpoint.replay"], "algo.name")
        if self.stop.env_steps is None and self.algo.lr_schedule != "constant":
            unused["algo.lr_schedule"] = "stop.env_steps"
        if self.learner.device == "cpu":
            unused |= {f"learner.{key}": "learner.device" for key in CUDA_ONLY}
        if self.metrics.port is None:
            unused["metrics.host"] = "metrics.port"
        if self.eval.every_steps is None and self.stop.eval_return is not None:
            unused["stop.eval_return"] = "eval.every_steps"
        if self.eval.episodes == 0:
            unused |= dict.fromkeys(["eval.every_steps", "eval.max_steps"], "eval.episodes")
            if self.stop.eval_return is not None:
                unused["stop.eval_return"] = "eval.episodes"
        return unused

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the keys that cannot apply."""
        data = self.model_dump()
        for key in self.unused():
            section, name = key.split(".")
            del data[section][name]
        return data
