"""One update as plain data: the operations that ran, and the memory that each one read and wrote.

A tensor is named by its place in a storage. So views need no step of their own, and a write through one
view is seen by all others, as it is in torch.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


class CannotCompile(Exception):
    """The message completes the sentence "Updates run eagerly, since ..."."""


@dataclass(frozen=True)
class Place:
    """Where a tensor's elements lie. Storages are numbered in the order in which the update met them."""

    storage: int
    storage_size: int
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


@dataclass(frozen=True)
class Step:
    """An operation, as `name.overload`. Its results go to `results`, whether new or changed in place."""

    operation: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: tuple[Place | None, ...]

    @property
    def stem(self) -> str:
        """The operation's name without its overload."""
        return self.operation.partition(".")[0]


@dataclass(frozen=True)
class ForEach:
    """`body` runs with each row of `items` in `item`. Its `results` are gathered into `stacked`."""

    items: Place
    item: Place
    body: "list[Step | ForEach]"
    results: tuple[Place, ...]
    stacked: tuple[Place, ...]


@dataclass(frozen=True)
class Draw:
    """Random numbers, which `again` takes anew from the generator that the update used."""

    place: Place
    again: Callable[[], Tensor] = field(compare=False)
    call: tuple[Any, ...]  # The operation and its arguments, to compare tapes by.


@dataclass
class Tape:
    """Two tapes are equal if their updates did the same, whatever the values.

    Attributes:
        state: each storage that outlives the update, as one contiguous tensor, by its number.
        addresses: where those storages lie in memory.
        devices: the device of each storage.
        constants: the storages that were made from Python's or numpy's numbers.
        problem: why no program can repeat this update, if none can.
    """

    inputs: list[Place] = field(default_factory=list)
    steps: list[Step | ForEach] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)
    outputs: dict[str, Place] = field(default_factory=dict)
    state: dict[int, Tensor] = field(default_factory=dict, compare=False)
    addresses: list[int] = field(default_factory=list)
    generators: list[torch.Generator] = field(default_factory=list, compare=False)
    devices: list[torch.device] = field(default_factory=list, compare=False)
    constants: set[int] = field(default_factory=set, compare=False)
    problem: str | None = None


def flattened(steps: Sequence[Step | ForEach], repeats: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step, with how often it runs."""
    for step in steps:
        if isinstance(step, ForEach):
            yield from flattened(step.body, repeats * step.items.shape[0])
        else:
            yield step, repeats


def written(steps: Sequence[Step | ForEach]) -> set[int]:
    """The storages that some step writes."""
    return {place.storage for step, _ in flattened(steps) for place in step.results if place}


def leaves(nested: Any) -> list[Any]:
    if isinstance(nested, list | tuple):
        return [leaf for part in nested for leaf in leaves(part)]
    return [nested]


def mapped(nested: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples and dicts, with each leaf of `kind` changed."""
    if isinstance(nested, list | tuple):
        parts = [mapped(part, kind, change) for part in nested]
        return parts if isinstance(nested, list) else tuple(parts)
    if isinstance(nested, dict):
        return {name: mapped(part, kind, change) for name, part in nested.items()}
    return change(nested) if isinstance(nested, kind) else nested
