"""Notices changes in an algorithm's Python values. A program holds those fixed, as they were when traced."""

import pickle
import random
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from learner.algorithm import Algorithm

_MOST_PARTS = 1000  # Only this many entries of one list, dict or array are watched.
_DEEPEST = 30
_PLAIN = (int, float, str, bytes)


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

    def __init__(self, algorithm: Algorithm, names: Iterable[str], addresses: Container[int] = ()) -> None:
        self._addresses = addresses
        self._visited = {id(algorithm)}
        self._seen: list[tuple[str, Callable[[], Any], Any]] = []
        self._tensors: list[tuple[str, Tensor, tuple[int, bool]]] = []
        self._attributes = vars(algorithm)
        self._values = {name: self._attributes.get(name) for name in names}
        for name in self._values:
            self._add(name, partial(_identity, self._attributes, name))
            self._look_into(name, self._attributes.get(name, getattr(type(algorithm), name, None)), 0)

    def was_assigned(self) -> bool:
        """Whether one of the attributes itself is another object now. This is quick, and `changed` is not."""
        return any(self._attributes.get(name) is not value for name, value in self._values.items())

    def changed(self) -> str | None:
        """The attribute that is no longer as it was, if there is one."""
        moved = (name for name, tensor, before in self._tensors if _where(tensor) != before)
        return self.changed_value() or next(moved, None)

    def changed_value(self) -> str | None:
        """As `changed`, but it touches no tensor."""
        return next((name for name, read, before in self._seen if read() != before), None)

    def _is_read(self, value: Any) -> bool:
        is_dense = isinstance(value, Tensor) and value.layout is torch.strided
        return is_dense and value.untyped_storage().data_ptr() in self._addresses

    def _add(self, name: str, read: Callable[[], Any]) -> None:
        self._seen.append((name, read, read()))

    def _look_into(self, name: str, value: Any, depth: int) -> None:
        if id(value) in self._visited or depth > _DEEPEST or isinstance(value, BaseModel | type):
            return
        self._visited.add(id(value))
        if isinstance(value, Tensor):
            if self._is_read(value):
                self._tensors.append((name, value, _where(value)))
        elif type(value) in (np.random.Generator, np.random.RandomState, random.Random):
            self._add(name, partial(pickle.dumps, value))  # The pickle shows the generator's state.
        elif isinstance(value, np.ndarray):
            self._add(name, lambda: value.flat[:_MOST_PARTS].tobytes())
        elif isinstance(value, dict | list | tuple | deque):
            self._add(name, value.__len__)
            keys = value if isinstance(value, dict) else range(len(value))
            for key in list(keys)[:_MOST_PARTS]:
                part = value[key]
                if self._is_read(part) or isinstance(part, int | float | str):
                    self._add(name, partial(_identity, value, key))
                self._look_into(name, part, depth + 1)
        elif hasattr(value, "__dict__"):
            self._look_into(name, vars(value), depth + 1)


def global_draws() -> tuple[Any, ...]:
    """A value that changes with each draw from `random` or `np.random`."""
    return random.getstate(), pickle.dumps(np.random.get_state())


def _where(tensor: Tensor) -> tuple[int, bool]:
    return tensor.data_ptr(), tensor.requires_grad


def comparable(value: Any) -> Any:
    """A plain value itself, and any other object's identity."""
    return value if isinstance(value, _PLAIN) and value == value else _Same(value)


def _identity(holder: Any, key: Any) -> Any:
    try:
        return comparable(holder[key])
    except LookupError:
        return None


class _Same:
    """Equal only for the very same object, which it keeps, so that no other can take its place in memory."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value
