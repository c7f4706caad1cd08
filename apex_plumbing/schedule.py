"""A setting that follows the run's environment steps."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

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


@dataclass(frozen=True)
class Schedule:
    """Values at some points of a run: linear in between, and constant beyond the ends.

    Attributes:
        points: in order, by environment steps, or by shares of the budget such as `"50%"`.
        budget: the steps that those are shares of.
    """

    points: Mapping[Any, float]
    budget: float = field(default=math.inf, compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", {key: self.points[key] for key in sorted(self.points, key=_place)})

    def __float__(self) -> float:
        """Its first value."""
        return float(next(iter(self.points.values())))

    @property
    def has_shares(self) -> bool:
        return any(isinstance(key, str) for key in self.points)

    def over(self, budget: float) -> "Schedule":
        return Schedule(self.points, budget)

    def at(self, env_steps: float) -> float:
        steps = np.array(list(map(_place, self.points)), float)
        if self.has_shares:
            steps[steps > 0] *= self.budget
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
    given = {_point(key): number for key, number in value.items()}
    if len(given) < len(value):
        raise ValueError("a schedule gives each count of steps once")
    if len({type(point) for point in given if point != 0}) > 1:
        raise ValueError("a schedule's points are all counts of steps, or all shares such as 50%")
    points: dict[int | str, float] = {}
    for steps, number in Schedule(given).points.items():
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


def _place(point: float | str) -> float:
    return float(point.removesuffix("%")) / 100 if isinstance(point, str) else point


def _point(key: Any) -> int | str:
    """A count of steps, or a share in one spelling."""
    if isinstance(key, str) and re.fullmatch(r"\d{1,3}(\.\d{1,3})?%", key) and _place(key) <= 1:
        return f"{float(key[:-1]):g}%" if _place(key) else 0
    try:
        return _STEPS.validate_python(None if isinstance(key, bool) else key)
    except ValidationError:
        raise ValueError(
            f"a schedule's keys are whole numbers of steps from 0 to 1e19, or shares up to 100%, and "
            f"{key!r:.40} is none. Write {_FORM}, with a space after each colon"
        ) from None
