"""Matrix products, in the forms that XLA's fast kernel takes."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

_copied: Callable[[Array], Array] = lax.optimization_barrier  # XLA cannot fold a transpose through it.


def product(left: Array, right: Array) -> Array:
    if min(left.ndim, right.ndim) > 1 and left.shape[-1] == 1:  # Nothing is summed, and this form fuses.
        return left * right
    if right.dtype == jnp.bfloat16:  # With a transposed factor, it would be no faster than float32.
        right = _copied(right)
    is_short = left.dtype in (jnp.bfloat16, jnp.float16)
    return jnp.matmul(left, right, preferred_element_type=jnp.float32 if is_short else left.dtype)


def product_of_transposed(left: Array, right: Array) -> Array:
    """As a weight's gradient is. The fast kernel cannot take it, so the smaller factor is copied first."""
    if left.size <= right.size:
        return product(_copied(left), right)
    return _copied(product(_copied(right.mT), left.mT)).mT
