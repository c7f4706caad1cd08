"""The config sections that acting owns."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from replay_service.settings import NEVER, SIZE_OR_AUTO, Section, whole

MOST_WORKERS = 10_000
MOST_EPISODES = 100_000


class EnvSettings(Section):
    """The `env` section."""

    id: str
    kwargs: dict[str, Any] = {}
    wrappers: tuple[str | dict[str, dict[str, Any]], ...] = ()


class ActorSettings(Section):
    """The `actors` section."""

    count: Annotated[Annotated[int, whole(MOST_WORKERS)] | Literal["auto"], SIZE_OR_AUTO] = "auto"
    envs: Annotated[int, whole(100_000)] = 16


class EvalSettings(Section):
    """The `eval` section."""

    episodes: Annotated[int, whole(MOST_EPISODES, least=0)] = 10
    every_steps: Annotated[int, whole(NEVER)] | None = 5000
    max_steps: Annotated[int, whole(NEVER)] = 10_000


class AgentSettings(Section):
    """The `agents` section."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    policies: dict[str, Annotated[str, Field(min_length=1)]] = {}
