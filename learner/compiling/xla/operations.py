"""torch's basic operations in JAX, by `name` or `name.overload`. torch breaks the others down into these.

Each takes torch's arguments, in the type that torch would compute in. Its results are then cast and
reshaped, or broadcast, to what torch gave, so none needs to heed `dtype` or `keepdim`. An operation in
place has the entry of its plain form. Each needs a case in tests/edge_cases.py.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from learner.compiling.rewrites import REQUIRE
from learner.compiling.tape import Step, mapped
from learner.compiling.xla import elementwise, indexing, layers
from learner.compiling.xla.dtypes import as_operand, cast, common_dtype, widened
from learner.compiling.xla.elementwise import times
from learner.compiling.xla.products import product, product_of_transposed


def _axes(values: Array, dim: Any) -> Any:
    return None if dim in (None, []) or not values.ndim else dim if isinstance(dim, int) else tuple(dim)


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    return lambda values, dim=None, keepdim=False: function(values, _axes(values, dim))


def _with_index(function: Callable[..., Array], find: Callable[..., Array]) -> Callable[..., Any]:
    return lambda values, dim, keepdim=False: (function(values, dim), find(values, dim))


def _variance(values: Array, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Array:
    return jnp.var(values, _axes(values, dim), ddof=1 if correction is None else correction)


def _norm(values: Array, order: Any = 2, dim: Any = None, keepdim: bool = False) -> Array:
    return jnp.linalg.vector_norm(values, ord=order, axis=_axes(values, dim))


def _added_product(bias: Array, left: Array, right: Array, beta: Any = 1, alpha: Any = 1) -> Array:
    scaled = times(alpha, product(left, right))
    return scaled + times(beta, bias) if beta else scaled


def _cat(parts: list[Array], dim: int = 0) -> Array:
    return jnp.concatenate([part for part in parts if part.size] or parts, dim)


def _pad(values: Array, widths: list[int], fill: Any = 0) -> Array:
    sides = [(widths[place], widths[place + 1], 0) for place in range(0, len(widths), 2)]
    sides += [(0, 0, 0)] * (values.ndim - len(sides))
    return lax.pad(values, np.array(fill, values.dtype), sides[::-1])


def _sort(values: Array, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Array, Array]:
    order = jnp.argsort(values, dim, descending=descending)
    return jnp.take_along_axis(values, order, dim), order


def _top(values: Array, count: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> Any:
    return [lax.slice_in_dim(part, 0, count, axis=dim) for part in _sort(values, dim, largest)]


def _search(
    edges: Array, values: Any, out_int32: bool = False, right: bool = False, side: Any = None
) -> Array:
    """NaN goes after every edge."""
    edges = edges if edges.ndim == 1 else edges[..., None, :]
    values = jnp.asarray(values)[..., None]
    return (~(edges > values if right or side == "right" else edges >= values)).sum(-1)


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _reduction(getattr(jnp, name))
        for name in ("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all")
    },
    "max.dim": _with_index(jnp.max, jnp.argmax),
    "min.dim": _with_index(jnp.min, jnp.argmin),
    "var.correction": _variance,
    "std.correction": lambda *args, **kwargs: jnp.sqrt(_variance(*args, **kwargs)),
    "linalg_vector_norm": _norm,
    "_foreach_norm": lambda parts, order=2: [_norm(part, order) for part in parts],
    "cumsum": lambda x, dim: jnp.cumsum(jnp.atleast_1d(x), dim),
    "cumprod": lambda x, dim: jnp.cumprod(jnp.atleast_1d(x), dim),
    "_softmax": lambda x, dim, widen: jax.nn.softmax(x, dim),
    "_log_softmax": lambda x, dim, widen: jax.nn.log_softmax(x, dim),
    "sort": _sort,
    "topk": _top,
    "searchsorted": _search,
    "bucketize": lambda values, edges, **options: _search(edges, values, **options),
    "mm": product,
    "bmm": product,
    "mv": product,
    "dot": product,
    "addmm": _added_product,
    "baddbmm": _added_product,
}

_ZEROS = """empty empty_like empty_strided empty_permuted new_empty new_empty_strided zero zeros zeros_like
new_zeros"""

_MAKERS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_ZEROS.split(), lambda *_: 0),
    **dict.fromkeys(["ones", "ones_like", "new_ones"], lambda *_: 1),
    **dict.fromkeys(["full", "full_like", "fill", "copy"], lambda like, values, *_: values),
    **dict.fromkeys(["clone", "_to_copy", "scalar_tensor"], lambda values: values),
    "new_full": lambda like, shape, fill: fill,
    "constant": np.array,
    "arange": np.arange,
    "linspace": np.linspace,
    "eye": np.eye,
    "where": jnp.where,
    "masked_fill": lambda x, mask, fill: jnp.where(mask, jnp.asarray(fill).astype(x.dtype), x),
    "cat": _cat,
    "stack": jnp.stack,
    "repeat": jnp.tile,
    "flip": jnp.flip,
    "tril": jnp.tril,
    "triu": jnp.triu,
    "constant_pad_nd": _pad,
}

OPERATIONS = elementwise.OPERATIONS | _REDUCTIONS | _MAKERS | indexing.OPERATIONS | layers.OPERATIONS
OPERATIONS[REQUIRE] = lambda holds, message: None  # It has no result, only a requirement.

# These compute in the type of their result: a sum of uint8, for one, is made in int64.
_AS_RESULT = ("sum", "mean", "prod", "cumsum", "cumprod", "linalg_vector_norm", "_softmax", "_log_softmax")


def name_of(step: Step) -> str:
    """Its key in `OPERATIONS`."""
    return step.operation if step.operation in OPERATIONS else step.operation.partition(".")[0]


def function_of(step: Step) -> Callable[..., Any]:
    name = name_of(step)
    if name in ("mm", "bmm") and step.args[0].strides[-1] != 1:
        return product_of_transposed
    return OPERATIONS[name]


def promoted(step: Step, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The values of a step's arguments, in the type in which torch would compute on them."""
    name = name_of(step)
    if not (result := step.results[0]):
        return args
    if name in elementwise.OPERATIONS:
        dtype = common_dtype(step.args)
        if result.dtype.is_floating_point:
            dtype = widened(dtype if dtype.is_floating_point else result.dtype)
        return tuple(as_operand(values, dtype) for values in args)
    if name in ("searchsorted", "bucketize"):
        return *(as_operand(values, common_dtype(step.args[:2])) for values in args[:2]), *args[2:]
    if name in _AS_RESULT:
        return cast(args[0], widened(result.dtype)), *args[1:]
    if name in ("cat", "stack"):
        return mapped(args, jax.Array, lambda values: cast(values, result.dtype))
    return args
