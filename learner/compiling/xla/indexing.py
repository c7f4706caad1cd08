"""Operations that read or write at computed places. See operations.py."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

# Up to so many choices, comparing with each is faster than jumping to one, since XLA can fuse it.
_FEW = 32


def _is_one_of_few(values: Array, dim: int, index: Array) -> bool:
    shape = list(values.shape)
    choices = shape[dim]
    shape[dim] = 1
    return choices <= _FEW and index.shape == tuple(shape)


def _chosen(values: Array, dim: int, index: Array) -> Array:
    return lax.broadcasted_iota(index.dtype, values.shape, dim % values.ndim) == index


def _along(dim: int, index: Array) -> tuple[Array, ...]:
    """The full index of each element of `index`, which itself gives only that along `dim`."""
    grid = list(jnp.indices(index.shape, sparse=True))
    grid[dim] = index
    return tuple(grid)


def _gather(values: Array, dim: int, index: Array, sparse_grad: bool = False) -> Array:
    if _is_one_of_few(values, dim, index):
        return jnp.where(_chosen(values, dim, index), values, 0).sum(dim)
    return values[_along(dim, index)]


def _cut(source: Any, index: Array) -> Any:
    return source[tuple(map(slice, index.shape))] if jnp.ndim(source) else source


def _scatter(values: Array, dim: int, index: Array, source: Any, reduce: str = "set") -> Array:
    source = jnp.asarray(_cut(source, index), values.dtype)
    if reduce in ("set", "add") and _is_one_of_few(values, dim, index):
        return jnp.where(_chosen(values, dim, index), source if reduce == "set" else values + source, values)
    return getattr(values.at[_along(dim, index)], reduce)(source)


def _scatter_reduce(
    values: Array, dim: int, index: Array, source: Array, reduce: str, include_self: bool = True
) -> Array:
    method = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}[reduce]
    if not include_self:
        neutral = {"add": 0, "multiply": 1}.get(method, source)
        values = _scatter(values, dim, index, neutral)
    total = _scatter(values, dim, index, source, method)
    if reduce != "mean":
        return total
    count = jnp.maximum(_scatter(jnp.full_like(values, include_self), dim, index, 1, "add"), 1)
    return total // count if jnp.issubdtype(total.dtype, jnp.integer) else total / count


def _key(indices: list[Array | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in indices)


def _put(
    values: Array, indices: list[Any], source: Array, accumulate: bool = False, unsafe: bool = False
) -> Array:
    source = source.astype(values.dtype)
    if len(indices) == 1 and indices[0].dtype == bool and source.size == 1:
        mask = indices[0].reshape(indices[0].shape + (1,) * (values.ndim - indices[0].ndim))
        return jnp.where(mask, values + source if accumulate else source, values)
    return values.at[_key(indices)].add(source) if accumulate else values.at[_key(indices)].set(source)


def _slice_backward(grad: Array, shape: list[int], dim: int, start: int, end: int, step: int) -> Array:
    start = slice(start, end, step).indices(shape[dim])[0]
    sides = [(0, 0, 0)] * len(shape)
    sides[dim] = (start, shape[dim] - start - max((grad.shape[dim] - 1) * step + 1, 0), step - 1)
    return lax.pad(grad, jnp.zeros((), grad.dtype), sides)


def _select_backward(grad: Array, shape: list[int], dim: int, index: int) -> Array:
    start = index % shape[dim]
    return _slice_backward(jnp.expand_dims(grad, dim), shape, dim, start, start + 1, 1)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": lambda *args: _scatter(*args, reduce="add"),  # type: ignore[misc]
    "scatter_reduce": _scatter_reduce,
    "index_select": lambda values, dim, index: jnp.take(values, index, dim, mode="clip"),
    **dict.fromkeys(["index", "_unsafe_index"], lambda values, indices: values[_key(indices)]),
    **dict.fromkeys(["index_put", "_index_put_impl", "_unsafe_index_put"], _put),
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
}
