"""A setting that follows the run's environment steps."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, TypeAdapter, ValidationError

from apex_plumbing.sections import NEVER, as_whole, whole

MOST_POINTS = 1000

_STEPS = TypeAdapter[int](Annotated[int, whole(NEVER, least=0), BeforeValidator(as_whole)])
_FORM = "{0: 0.5, 100000: 0.1}"
_NUMBER_OR_SCHEDULE = (
    f"should be a valid number, or a schedule of steps and values, as in {_FORM}; "
    "see docs/changing.md#schedules. To try several values, use `apex sweep`"
)


class Schedule(float):
    """Values at some counts of environment steps: linear in between, and constant beyond the ends.

    It is itself a number, its first value, so that code which knows nothing of schedules can read it.
    """

    points: dict[float, float]

    def __new__(cls, points: Mapping[float, float]) -> Self:
        schedule = super().__new__(cls, points[min(points)])
        schedule.points = dict(sorted(points.items()))
        return schedule

    def __reduce__(self) -> tuple[Any, ...]:
        return Schedule, (self.points,)

    def at(self, env_steps: float) -> float:
        steps = np.array(list(self.points), float)
        return float(np.interp(env_steps, steps, list(self.points.values())))


def read_schedule(value: Any, check: Callable[[Any], Any]) -> Any:
    """A field's wrap validator, by which it also takes a mapping of steps to values within its limits."""
    if isinstance(value, Schedule):
        value = value.points
    try:
        return check(value)
    except ValidationError as error:
        if not isinstance(value, Mapping):
            if error.errors()[0]["type"] in ("float_type", "float_parsing"):
                raise ValueError(_NUMBER_OR_SCHEDULE) from None
            raise
    if not 1 <= len(value) <= MOST_POINTS:
        raise ValueError(f"a schedule has from 1 to {MOST_POINTS:,} points, as in {_FORM}")
    given = {_steps(key): number for key, number in value.items()}
    if len(given) < len(value):
        raise ValueError("a schedule gives each count of steps once")
    points: dict[float, float] = {}
    for steps, number in sorted(given.items()):
        fades_out = bool(points) and number == 0 and number is not False
        try:
            points[steps] = 0.0 if fades_out else check(number)
        except ValidationError:
            if number == 0 and number is not False:
                raise ValueError("its schedule cannot start at 0: start low instead, as at 1e-8") from None
            raise
    return Schedule(points)


def write_schedule(value: Any) -> Any:
    """A field's serializer, which undoes `read_schedule`."""
    return dict(value.points) if isinstance(value, Schedule) else value


def _steps(key: Any) -> int:
    try:
        return _STEPS.validate_python(None if isinstance(key, bool) else key)
    except ValidationError:
        raise ValueError(
            f"a schedule's keys are whole numbers of steps from 0 to 1e19, and {key!r:.40} is none. "
            f"Write {_FORM}, with a space after each colon"
        ) from None
