"""What a checkpoint's manifest.json holds."""

from statistics import fmean
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from actors.collect_stats import CollectStats
from actors.settings import EvalSettings
from apex.config import yaml_text
from apex.metrics.saved_counters import SavedCounters
from apex_plumbing.secret_arguments import concealed
from replay_service.data.roster import Roster

FORMAT = 2

_Name = Annotated[str, Field(pattern=r"^[a-z]+(-[0-9a-f]+)?$")]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class SavedFile(_Part):
    """The file `FOLDER/NAME.safetensors`, with its CRC-32. An earlier save may have written it."""

    folder: _Name
    checksum: int


class SavedChunk(_Part):
    """One file of replay. `turn` counts the files of a shard's table, from the oldest."""

    file: _Name
    shard: int
    table: int
    turn: int
    items: int


class SavedReplay(_Part):
    shards: int
    chunks: list[SavedChunk]


class SavedCall(_Part):
    """A call of the environments. `arguments` is `[args, kwargs]` in JSON; None if that cannot hold them."""

    method: str
    arguments: str | None


class SavedCallbacks(_Part):
    state: str = "{}"  # `run.state`, in JSON.
    env_calls: list[SavedCall] = []


class SavedPlay(_Part):
    """Each episode's return, and the means of `info`. `episodes` is the digest that names those episodes."""

    episodes: str
    returns: Annotated[list[float], Field(min_length=1)]
    info: dict[str, float]

    @classmethod
    def of(cls, stats: CollectStats, episodes: str) -> Self:
        return cls(episodes=episodes, returns=stats.returns.tolist(), info=stats.info_means)

    @property
    def mean_return(self) -> float:
        return fmean(self.returns)


class SavedEvaluations(_Part):
    """Of the last finished evaluation: the updates that its weights had, and the seed of its episodes.

    Attributes:
        shared: how those weights did on the episodes of `eval.seed`, even if a confirmation was reported.
        best_shared: the best agent's `Score` on those.
    """

    updates: int = 0
    seed: Annotated[int, Field(ge=0)] | None = None
    shared: SavedPlay | None = None
    best_shared: tuple[float, float | None, float] | None = None


class SavedOpponent(_Part):
    """The agent that was read from `run`. Its copy is the checkpoint `folder`, beside this one."""

    run: str
    folder: _Name


class SavedVersion(_Part):
    """A member of the pool. Its weights are in the file `past-NUMBER`."""

    number: Annotated[int, Field(gt=0)]
    rating: float
    score: float


class SavedPool(_Part):
    versions: list[SavedVersion] = []
    rating: float = 0.0


class Training(_Part):
    """What `apex resume` needs beside the files: the `state()` of each part of the driver."""

    config: str  # As YAML.
    counters: SavedCounters
    processes: dict[str, int]
    evaluations: SavedEvaluations
    baselines: dict[str, SavedPlay] = {}
    callbacks: SavedCallbacks
    pool: SavedPool
    replay: SavedReplay | None
    exploration: dict[str, Any] = {}


class Manifest(_Part):
    """All that rebuilds the agents, and all that evaluates them.

    Attributes:
        eval_seed: that of the reported evaluation of these weights, if they had one.
        env_variables, eval_variables: digests of the `${env:NAME}` values that those environments got.
        opponents: the agents of other runs that this one plays, by the key that names them.
        files: by name. Their arrays are named `PLACE/NAME`, by a policy's place in `roster`.
    """

    format: int = FORMAT
    roster: Roster
    algo: dict[str, Any]
    env: str  # The `env` section as YAML: JSON would turn the keys 1 and true of its kwargs into text.
    eval: EvalSettings  # Without its `env`.
    eval_env: str = "{}"  # As YAML.
    env_variables: str | None = None
    eval_variables: str | None = None
    info: tuple[str, ...] = ()
    agents: dict[str, Any] = {}  # That section's `cooperative`, `fixed` and `teams`.
    constraints: dict[str, float] = {}
    seed: int
    env_steps: int
    updates: int
    versions: dict[str, int]
    eval_return: float | None = None
    eval_metric: float | None = None
    eval_excess: float = 0.0
    eval_seed: Annotated[int, Field(ge=0)] | None = None
    training: Training | None = None
    opponents: dict[str, SavedOpponent] = {}
    files: dict[_Name, SavedFile] = {}

    def without_secrets(self) -> Self:
        """For a copy of it. One that was migrated from format 1 may hold some."""
        training = self.training and self.training.model_copy(
            update={"config": _concealed(self.training.config)}
        )
        changes = {"env": _concealed(self.env), "eval_env": _concealed(self.eval_env), "training": training}
        return self.model_copy(update=changes)

    def settings(self) -> dict[str, Any]:
        """The sections of a config that an evaluation reads."""
        env = yaml_text.parse(self.env, "the checkpoint's env")
        eval_env = yaml_text.parse(self.eval_env, "the checkpoint's eval.env")
        return {
            "env": env,
            "eval": self.eval.model_dump() | {"env": eval_env},
            "agents": self.agents,
            "constraints": self.constraints,
            "metrics": {"info": self.info},
        }

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.versions.keys() != self.roster.specs.keys():
            raise ValueError("its versions are not those of its policies")
        replay = self.training and self.training.replay
        if replay and any(chunk.shard >= replay.shards for chunk in replay.chunks):
            raise ValueError("its replay names a shard that it does not have")
        return self


def _concealed(settings: str) -> str:
    return yaml_text.dump(concealed(yaml_text.parse(settings, "the checkpoint's settings")))
