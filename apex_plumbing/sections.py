"""What every config section is made of."""

import re
from collections.abc import Callable
from typing import Annotated, Any, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from apex_plumbing.redaction import redacted


class ConfigError(ValueError):
    """A setting, a file or an argument cannot be used. The message says which, and why."""

    def __str__(self) -> str:
        return redacted(super().__str__())


def or_auto(expected: str) -> WrapValidator:
    """Give a `something | "auto"` key one error message instead of one per alternative."""

    def validate(value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError as error:
            limits = [problem["msg"] for problem in error.errors() if problem["type"] == "less_than_equal"]
            wanted = limits[0].removeprefix("Input should be ") if limits else expected
            raise ValueError(f"should be {wanted}, or auto") from None

    return WrapValidator(validate)


def whole(most: int, least: int = 1) -> Any:
    """The limits of a whole number, for `Annotated[int, whole(...)]`."""
    return Field(gt=0, le=most) if least == 1 else Field(ge=least, le=most)


def positive(most: float) -> Any:
    """The limits of a number above zero."""
    return Field(gt=0, le=most)


def between(least: float, most: float) -> Any:
    return Field(ge=least, le=most)


NEVER = 10**19  # The limit of a count or a time for which a large value only means "never".
SIZE_OR_AUTO = or_auto("a whole number above 0")

Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """A frozen group of settings that refuses unknown keys.

    The docstring under a field describes it, for `apex config --help KEY` and docs/settings.md.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_booleans_as_numbers(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        is_switch = annotation is bool or bool in get_args(annotation)
        values = value if isinstance(value, list | tuple) else [value]
        if not is_switch and any(isinstance(item, bool) for item in values):
            raise ValueError("is not a switch: true and false do not apply")
        return value

    @field_validator("*", mode="wrap")
    @classmethod
    def _take_powers_of_ten(cls, value: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return handler(value)
        except ValidationError:
            return handler([*map(as_whole, value)] if isinstance(value, list | tuple) else as_whole(value))


def as_whole(value: Any) -> Any:
    """Pydantic takes neither "1e6" for a whole number, nor a float beyond 64 bits."""
    if isinstance(value, str) and re.fullmatch(r"\d+(\.\d*)?[eE]\+?\d+", value):
        value = float(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
