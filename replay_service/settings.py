"""The config section that replay owns."""

from typing import Annotated, Literal

from pydantic import Field, field_serializer, field_validator

from apex_plumbing.schedule import read_schedule, write_schedule
from apex_plumbing.sections import SIZE_OR_AUTO, Fraction, Section, between, or_auto, positive, whole

Alpha = Annotated[float, Field(ge=0, le=4)]
NStep = Annotated[int, Field(ge=1, le=1000)]
_Hindsight = Annotated[Annotated[float, between(0, 0.95)] | Literal["auto"], or_auto("from 0 to 0.95")]


class ReplaySettings(Section):
    """The `replay` section."""

    shards: Annotated[Annotated[int, whole(1000)] | Literal["auto"], SIZE_OR_AUTO] = "auto"
    """The number of shards, the processes that each hold a part of replay. `auto` is one, and one more for
    every 32 workers."""
    capacity: Annotated[Annotated[int, whole(10**15)] | Literal["auto"], SIZE_OR_AUTO] = "auto"
    """The number of steps that replay holds, over all shards. `auto` is a million, or what fits in a quarter
    of the memory. A number that does not fit is refused, and the message gives one that does. Each episode
    also stores its last observation, so episodes of a step or two need up to twice the memory. See
    docs/configuration.md#memory."""
    compress: bool = False
    """Stores and sends the observation's images compressed, without loss. With no image it warns. See
    docs/views.md#images-in-replay."""
    warmup: Annotated[int, whole(10**15, least=0)] = 1000
    """The number of steps that are stored before learning starts. SAC acts at random until then, unless it
    starts from `init.run`."""
    prioritized: bool = True
    """Draws steps with large errors more often. `false` turns off every part of prioritization. For SAC,
    a mode in `algo.priority` turns it on."""
    alpha: Alpha = 0.6
    """Steps are drawn in proportion to their priority to this power. With `algo.priority=td`, SAC's default
    is 0.6."""
    beta: Fraction = 1.0
    """The exponent of the importance weights, which make up for drawing by priority. Below 1 they do so
    only in part, and surprising outcomes count for more than their chance. SAC takes it only with
    `algo.priority=td`. It takes a schedule too. See docs/changing.md#schedules."""
    sampling: Literal["independent", "synchronized"] = "independent"
    """In a game, `synchronized` draws all agents at the same step, and `independent` each agent by itself.
    See docs/multi-agent.md#sampling."""
    samples_per_insert: Annotated[float, positive(1e6)] | None = 16.0
    """The replay ratio: steps trained on for each step collected after the warm-up. Whichever side is ahead
    waits for the other. `null` lets both run free."""
    hindsight: _Hindsight = "auto"
    """The share of replay whose goals are relabelled. `auto` is 0.8 on a goal environment, if the algorithm
    can use it, and otherwise 0, which is off. See docs/goals.md."""

    _read_schedules = field_validator("beta", mode="wrap")(read_schedule)
    _write_schedules = field_serializer("beta")(write_schedule)
