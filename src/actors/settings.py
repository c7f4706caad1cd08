"""The config sections that acting owns."""

from typing import Any

from pydantic import NonNegativeInt, PositiveInt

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
