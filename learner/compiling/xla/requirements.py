"""What torch requires of the values that an operation is given.

torch raises an error where XLA would clamp an index or make up a quotient. A program cannot raise, so it
tests each requirement, and its caller raises.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from learner.compiling.rewrites import REQUIRE
from learner.compiling.tape import CannotCompile


class Requirement(NamedTuple):
    """`is_broken` has any shape. `message` says what went wrong if any of it is true."""

    is_broken: Array
    error: type[Exception]
    message: str


def _in_range(index: Array, size: int, from_end: bool = False) -> Requirement:
    least = -size if from_end else 0
    message = f"an index is out of range: it must be from {least} to {size - 1}, and not made of NaN"
    return Requirement((index < least) | (index >= size), IndexError, message)


def _index_along(values: Array, dim: int, index: Array, *_: Any, **__: Any) -> Iterator[Requirement]:
    yield _in_range(index, values.shape[dim] if values.ndim else 1)


def _indices(values: Array, indices: list[Array | None], *_: Any, **__: Any) -> Iterator[Requirement]:
    axis = 0
    for index in indices:
        if index is not None and index.dtype == jnp.uint8:
            raise CannotCompile("it uses a mask of uint8: make that one of bool")
        is_mask = index is not None and index.dtype == bool
        if index is not None and not is_mask:
            yield _in_range(index, values.shape[axis], from_end=True)
        axis += jnp.ndim(index) if index is not None and is_mask else 1


def _divisor(left: Any, right: Any, **_: Any) -> Iterator[Requirement]:
    if jnp.issubdtype(jnp.result_type(left, right), jnp.integer) and isinstance(right, Array):
        yield Requirement(right == 0, ZeroDivisionError, "an integer is divided by zero")


def _stated(holds: Array, message: str) -> Iterator[Requirement]:
    yield Requirement(~holds, ValueError, message)


_ALONG = "gather scatter scatter_add scatter_reduce index_select"
_BY_INDICES = "index _unsafe_index index_put _index_put_impl _unsafe_index_put"

# By name, as in operations.py. Each takes the operation's arguments.
REQUIREMENTS: dict[str, Callable[..., Iterator[Requirement]]] = {REQUIRE: _stated}
REQUIREMENTS |= dict.fromkeys(_ALONG.split(), _index_along)
REQUIREMENTS |= dict.fromkeys(_BY_INDICES.split(), _indices)
REQUIREMENTS |= dict.fromkeys(["div", "floor_divide", "remainder", "fmod"], _divisor)
