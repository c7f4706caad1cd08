"""torch's basic operations in JAX, by `name` or `name.overload`. torch breaks the others down into these.

Each takes torch's arguments. Its results are then cast and reshaped, or broadcast, to what torch gave, so
none needs to heed `dtype` or `keepdim`. An operation in place has the entry of its plain form.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from learner.compiling.tape import Step
from learner.compiling.xla import indexing, layers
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


def _divide(left: Any, right: Any, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "floor":
        return jnp.floor_divide(left, right)
    return jnp.trunc(left / right) if rounding_mode == "trunc" else left / right


def _power(base: Any, exponent: Any) -> Array:
    is_whole = isinstance(exponent, float) and exponent.is_integer()
    return base ** (int(exponent) if is_whole else exponent)


def _times(factor: Any, values: Any) -> Any:
    return values if factor == 1 else factor * values


def _lerp(start: Array, end: Array, weight: Any) -> Array:
    """As torch's, it is exact at both ends."""
    return jnp.where(weight < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


def _added_product(bias: Array, left: Array, right: Array, beta: Any = 1, alpha: Any = 1) -> Array:
    scaled = _times(alpha, product(left, right))
    return scaled + _times(beta, bias) if beta else scaled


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
    below = operator.le if right or side == "right" else operator.lt
    return below(edges if edges.ndim == 1 else edges[..., None, :], jnp.asarray(values)[..., None]).sum(-1)


_NAMED_ALIKE = """abs exp exp2 expm1 log log1p log2 log10 sqrt reciprocal sin cos tan asin acos atan atan2
sinh cosh tanh asinh acosh atanh hypot sign signbit floor ceil trunc isnan isinf isfinite maximum minimum
fmax fmin remainder fmod floor_divide logaddexp logical_not logical_and logical_or logical_xor
bitwise_not bitwise_and bitwise_or bitwise_xor where"""

_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _NAMED_ALIKE.split()},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "mul")},
    **{name: getattr(lax, name) for name in ("rsqrt", "erf", "erfc", "lgamma", "digamma")},
    "erfinv": lax.erf_inv,
    "polygamma": lambda order, x: lax.polygamma(jnp.asarray(order, x.dtype), x),
    "sgn": jnp.sign,
    "round": lambda x, decimals=0: jnp.round(x, decimals),
    "add": lambda x, y, alpha=1: x + _times(alpha, y),
    "sub": lambda x, y, alpha=1: x - _times(alpha, y),
    "rsub": lambda x, y, alpha=1: y - _times(alpha, x),
    "div": _divide,
    "pow": _power,
    "addcmul": lambda x, y, z, value=1: x + _times(value, y * z),
    "addcdiv": lambda x, y, z, value=1: x + _times(value, y / z),
    "lerp": _lerp,
    "clamp": lambda x, least=None, most=None: jnp.clip(x, least, most),
    "clamp_min": jnp.maximum,
    "clamp_max": jnp.minimum,
    "masked_fill": lambda x, mask, fill: jnp.where(mask, fill, x),
    "relu": lambda x: jnp.maximum(x, 0),
    "threshold_backward": lambda grad, x, threshold: jnp.where(x <= threshold, 0, grad),
    "sigmoid": lax.logistic,
}

_REDUCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _reduction(getattr(jnp, name))
        for name in ("sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all")
    },
    "max.dim": _with_index(jnp.max, jnp.argmax),
    "min.dim": _with_index(jnp.min, jnp.argmin),
    "max.other": jnp.maximum,
    "min.other": jnp.minimum,
    "var.correction": _variance,
    "std.correction": lambda *args, **kwargs: jnp.sqrt(_variance(*args, **kwargs)),
    "linalg_vector_norm": _norm,
    "_foreach_norm": lambda parts, order=2: [_norm(part, order) for part in parts],
    "cumsum": jnp.cumsum,
    "cumprod": jnp.cumprod,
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
    "cat": _cat,
    "stack": jnp.stack,
    "repeat": jnp.tile,
    "flip": jnp.flip,
    "tril": jnp.tril,
    "triu": jnp.triu,
    "constant_pad_nd": _pad,
}

OPERATIONS = _ELEMENTWISE | _REDUCTIONS | _MAKERS | indexing.OPERATIONS | layers.OPERATIONS


def function_of(step: Step) -> Callable[..., Any]:
    stem = step.operation.partition(".")[0]
    if stem in ("mm", "bmm") and step.args[0].strides[-1] != 1:
        return product_of_transposed
    return OPERATIONS.get(step.operation) or OPERATIONS[stem]
