"""The config section that names a dataset."""

import os
from typing import Annotated, Any

from pydantic import Field, field_validator

from apex_plumbing.sections import Section, positive


class DataSettings(Section):
    """The `data` section."""

    path: Annotated[str, Field(min_length=1)] | None = None
    """A Minari dataset to learn from: its folder, or its id. Replay holds all of it, beside
    `replay.capacity`. With `actors.count=0`, the run learns from nothing else. See docs/datasets.md."""
    share: Annotated[float, positive(1)] = 0.5
    """The share of each batch that comes from the dataset, however small that is."""

    @field_validator("path", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
