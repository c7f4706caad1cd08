"""Notices changes in an algorithm's Python values. A program holds those fixed, as they were when traced."""

from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import Tensor

from learner.algorithm import Algorithm

_MOST_PARTS = 1000  # Of one list, dict or array, so many are watched.
_DEEPEST = 30


@contextmanager
def attributes_read(algorithm: Algorithm) -> Iterator[set[str]]:
    """Collect the names of the algorithm's attributes that the block reads."""
    names: set[str] = set()
    kind = type(algorithm)

    def read(self: Algorithm, name: str) -> Any:
        names.add(name)
        return kind.__getattribute__(self, name)

    algorithm.__class__ = type(kind.__name__, (kind,), {"__getattribute__": read})
    try:
        yield names
    finally:
        algorithm.__class__ = kind


class Watch:
    """The numbers, switches and lengths under some of an algorithm's attributes, however deep.

    Args:
        addresses: the tensors at these are watched too, for being replaced by others.
    """

    def __init__(self, algorithm: Algorithm, names: Container[str], addresses: Container[int] = ()) -> None:
        self._addresses = addresses
        self._visited = {id(algorithm)}
        self._seen: list[tuple[str, Callable[[], Any], Any]] = []
        attributes = vars(algorithm)
        self._attributes = attributes
        self._values = {name: value for name, value in attributes.items() if name in names}
        for name, value in self._values.items():
            self._add(name, partial(_identity, attributes, name))
            self._look_into(name, value, 0)

    def was_assigned(self) -> bool:
        """Whether one of the attributes itself is another object now. This is quick, and `changed` is not."""
        return any(self._attributes.get(name) is not value for name, value in self._values.items())

    def changed(self) -> str | None:
        """The attribute that is no longer as it was, if there is one."""
        for name, read, before in self._seen:
            if read() != before:
                return name
        return None

    def _add(self, name: str, read: Callable[[], Any]) -> None:
        self._seen.append((name, read, read()))

    def _look_into(self, name: str, value: Any, depth: int) -> None:
        if id(value) in self._visited or depth > _DEEPEST or isinstance(value, BaseModel | type):
            return
        self._visited.add(id(value))
        if isinstance(value, Tensor):
            if value.untyped_storage().data_ptr() in self._addresses:
                self._add(name, lambda: (value.data_ptr(), value.requires_grad))
        elif isinstance(value, np.ndarray):
            self._add(name, lambda: value.flat[:_MOST_PARTS].tobytes())
        elif isinstance(value, dict | list | tuple):
            self._add(name, value.__len__)
            keys = value if isinstance(value, dict) else range(len(value))
            for key in list(keys)[:_MOST_PARTS]:
                part = value[key]
                is_read = isinstance(part, Tensor) and part.untyped_storage().data_ptr() in self._addresses
                if is_read or isinstance(part, int | float | str):
                    self._add(name, partial(_identity, value, key))
                self._look_into(name, part, depth + 1)
        elif hasattr(value, "__dict__"):
            self._look_into(name, vars(value), depth + 1)


def _identity(holder: Any, key: Any) -> Any:
    """A plain value itself, and any other object's identity."""
    try:
        value = holder[key]
    except LookupError:
        return None
    return value if isinstance(value, int | float | str) and value == value else _Same(value)


class _Same:
    """Equal only for the very same object, which it keeps, so that no other can take its place in memory."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value
