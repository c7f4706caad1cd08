"""Operations on each element by itself. See operations.py.

Their operands have all been brought to one type. Plain numbers among them are still plain.
"""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


def _is_float(*operands: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(*operands), jnp.floating)


def _rounded(product: Array) -> Array:
    """The same numbers. This keeps a product from being fused, unrounded, into a sum that follows.

    Otherwise `x * y - (x * y).max()` could be far above 0, and a softmax of large logits would overflow.
    """
    return lax.select(product == product, product, lax.full_like(product, jnp.nan))


def _multiply(left: Any, right: Any) -> Array:
    return _rounded(left * right) if _is_float(left, right) else left * right


def times(factor: Any, values: Any) -> Any:
    return values if factor == 1 else factor * values


def _divide(left: Any, right: Any, rounding_mode: str | None = None) -> Array:
    if rounding_mode == "floor":
        return _floor_divide(left, right)
    if rounding_mode == "trunc":
        return jnp.trunc(left / right) if _is_float(left, right) else lax.div(*_arrays(left, right))
    return left / right


def _arrays(*operands: Any) -> list[Array]:
    return jnp.broadcast_arrays(*(jnp.asarray(part, jnp.result_type(*operands)) for part in operands))


def _floor_divide(left: Any, right: Any) -> Array:
    quotient = jnp.floor_divide(left, right)
    if not _is_float(left, right):
        return quotient
    plain = jnp.divide(left, right)
    return jnp.where(right == 0, plain, jnp.where(quotient == 0, jnp.copysign(0, plain), quotient))


def _power(base: Any, exponent: Any) -> Array:
    if not _is_float(base, exponent):
        return _whole_power(*_arrays(base, exponent))
    if isinstance(exponent, float) and exponent in (-2, -1, 0, 1, 2, 3):
        return _rounded(base ** int(exponent))
    if isinstance(exponent, float) and abs(exponent) == 0.5:
        return lax.sqrt(base) if exponent > 0 else lax.rsqrt(base)
    return lax.pow(*_arrays(base, exponent))


def _whole_power(base: Array, exponent: Array) -> Array:
    """By squaring. JAX's own reads only the lowest six bits of the exponent."""

    def next_bit(_: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        power, square, bits = state
        return jnp.where(bits & 1, power * square, power), square * square, bits >> 1

    power = lax.fori_loop(0, 8 * base.dtype.itemsize, next_bit, (jnp.ones_like(base), base, exponent))[0]
    return jnp.where((exponent < 0) & (jnp.abs(base) != 1), 0, power)


def _lerp(start: Array, end: Array, weight: Any) -> Array:
    """As torch's, it is exact at both ends."""
    is_near_start = abs(weight) < 0.5
    return jnp.where(is_near_start, start + weight * (end - start), end - (end - start) * (1 - weight))


def _sign(x: Array) -> Array:
    """That of NaN is 0."""
    return x if x.dtype == bool else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _round(x: Array, decimals: int = 0) -> Array:
    if not decimals:
        return jnp.round(x)
    unit = 10.0 ** abs(decimals)
    return jnp.round(x * unit) / unit if decimals > 0 else jnp.round(x / unit) * unit


def _digamma(x: Array) -> Array:
    return jnp.where(x == 0, -1 / x, lax.digamma(x))


def _cotangent(x: Array) -> Array:
    return jnp.pi * jnp.cos(jnp.pi * x) / jnp.sin(jnp.pi * x)


def _polygamma(order: float, x: Array) -> Array:
    if order == 0:
        return _digamma(x)
    values = lax.polygamma(jnp.asarray(order, x.dtype), jnp.where(x < 0, 1 - x, x))
    # JAX's is wrong far below zero, so those come by the reflection formula.
    poles: Callable[[Array], Array] = _cotangent
    for _ in range(int(order)):
        poles = jax.grad(poles)
    values = jnp.where(x < 0, (-1) ** order * values - jnp.vectorize(poles)(x - jnp.round(x)), values)
    values = jnp.where(x == jnp.inf, 0 if order == 1 else jnp.nan, values)  # As torch has it.
    if order == 1:
        return values
    return jnp.where((x <= 0) & (x == jnp.floor(x)), jnp.inf if order % 2 else -jnp.inf, values)


_NAMED_ALIKE = """abs exp exp2 expm1 log log1p log2 log10 sqrt reciprocal sin cos tan asin acos atan atan2
sinh cosh tanh asinh acosh atanh hypot signbit floor ceil trunc isnan isinf isfinite maximum minimum
fmax fmin remainder fmod logaddexp logical_not logical_and logical_or logical_xor
bitwise_not bitwise_and bitwise_or bitwise_xor"""

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(jnp, name) for name in _NAMED_ALIKE.split()},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg")},
    **{name: getattr(lax, name) for name in ("rsqrt", "erf", "erfc", "lgamma")},
    "erfinv": lax.erf_inv,
    "digamma": _digamma,
    "polygamma": _polygamma,
    "sign": _sign,
    "sgn": _sign,
    "round": _round,
    "add": lambda x, y, alpha=1: x + times(alpha, y),
    "sub": lambda x, y, alpha=1: x - times(alpha, y),
    "rsub": lambda x, y, alpha=1: y - times(alpha, x),
    "mul": _multiply,
    "div": _divide,
    "floor_divide": _floor_divide,
    "pow": _power,
    "addcmul": lambda x, y, z, value=1: x + times(value, y) * z,
    "addcdiv": lambda x, y, z, value=1: x + times(value, y) / z,
    "lerp": _lerp,
    "max.other": jnp.maximum,
    "min.other": jnp.minimum,
    "clamp": lambda x, least=None, most=None: jnp.clip(x, least, most),
    "clamp_min": jnp.maximum,
    "clamp_max": jnp.minimum,
    "relu": lambda x: jnp.maximum(x, 0),
    "threshold_backward": lambda grad, x, threshold: jnp.where(x <= threshold, 0, grad),
    "sigmoid": lax.logistic,
}
