"""What a checkpoint's manifest.json holds."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from actors.settings import EvalSettings
from apex.config import yaml_text
from apex.config.stored import old_values, within_limits
from replay_service.data.roster import Roster
from replay_service.stats.series import Series

FORMAT = 1

_Name = Annotated[str, Field(pattern=r"^[a-z]+(-[0-9]+)?$")]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")


class SavedChunk(_Part):
    """One file of replay. `turn` counts the files of a shard's table, from the oldest."""

    file: _Name
    shard: int
    table: int
    turn: int
    items: int


class SavedCall(_Part):
    """A call of the environments. `arguments` is `[args, kwargs]` in JSON; None if that cannot hold them."""

    method: str
    arguments: str | None


class SavedVersion(_Part):
    """A member of the pool. Its weights are in the file `past-NUMBER`."""

    number: Annotated[int, Field(gt=0)]
    rating: float
    score: float


class SavedPool(_Part):
    versions: list[SavedVersion] = []
    rating: float = 0.0


class Training(_Part):
    """What `apex resume` needs beside the files."""

    config: str  # As YAML.
    series: list[tuple[Series, float]]
    seconds: float
    processes: dict[str, int]  # By role, how many were started. Seeds and episode ids go on from there.
    evaluated_updates: int
    shards: int
    replay: list[SavedChunk] | None
    unstored: int = 0  # Steps that had reached no shard's count. A resume counts them as lost.
    env_calls: list[SavedCall] = []
    pool: SavedPool = SavedPool()


class Manifest(_Part):
    """All that rebuilds the agents, and all that evaluates them.

    Attributes:
        eval_seed: that of the reported evaluation of these weights. None if they had none, and in a
            checkpoint that is older than this field.
        data: the folder of the files. Their arrays are named `PLACE/NAME`, by a policy's place in `roster`.
        checksums: the CRC-32 of each file, by its name without `.safetensors`.
    """

    format: int = FORMAT
    roster: Roster
    algo: dict[str, Any]
    env: str  # The `env` section as YAML: JSON would turn the keys 1 and true of its kwargs into text.
    eval: EvalSettings  # Without its `env`.
    eval_env: str = "{}"  # As YAML.
    info: tuple[str, ...] = ()
    agents: dict[str, Any] = {}  # That section's `fixed` and `teams`.
    seed: int
    env_steps: int
    updates: int
    versions: dict[str, int]
    eval_return: float | None = None
    eval_metric: float | None = None
    eval_seed: Annotated[int, Field(ge=0)] | None = None
    training: Training | None = None
    data: _Name = "data"
    checksums: dict[_Name, int] = {}

    def settings(self) -> dict[str, Any]:
        """The sections of a config that an evaluation reads."""
        env = yaml_text.parse(self.env, "the checkpoint's env")
        old = old_values([f"env.{key}" for key in env])
        older = {key.removeprefix("env."): value for key, value in old.items() if key.startswith("env.")}
        eval_env = yaml_text.parse(self.eval_env, "the checkpoint's eval.env")
        return {
            "env": older | env,
            "eval": self.eval.model_dump() | {"env": eval_env},
            "agents": self.agents,
            "metrics": {"info": self.info},
        }

    @field_validator("eval", mode="before")
    @classmethod
    def _within_limits(cls, value: Any) -> Any:
        return within_limits(EvalSettings, value) if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _agrees_with_itself(self) -> Self:
        if self.versions.keys() != self.roster.specs.keys():
            raise ValueError("its versions are not those of its policies")
        if self.training and any(file.shard >= self.training.shards for file in self.training.replay or ()):
            raise ValueError("its replay names a shard that it does not have")
        return self
