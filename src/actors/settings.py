"""The config sections that acting owns."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, NonNegativeInt, PositiveInt

from replay_service.settings import Section, Size


class EnvSettings(Section):
    """The `env` section."""

    id: str
    kwargs: dict[str, Any] = {}
    wrappers: tuple[str | dict[str, dict[str, Any]], ...] = ()


class ActorSettings(Section):
    """The `actors` section."""

    count: Size = "auto"
    envs: PositiveInt = 16


class EvalSettings(Section):
    """The `eval` section."""

    episodes: NonNegativeInt = 10
    every_steps: PositiveInt | None = 5000
    max_steps: PositiveInt = 10_000


class AgentSettings(Section):
    """The `agents` section."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    policies: dict[str, Annotated[str, Field(min_length=1)]] = {}
