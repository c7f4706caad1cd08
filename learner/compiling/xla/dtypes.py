"""torch's rules for the type in which an operation computes, and for casts. JAX has other rules."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jax import Array, lax

from learner.compiling.tape import Place


def dtype_of(dtype: torch.dtype) -> np.dtype[Any]:
    return jnp.dtype(str(dtype).removeprefix("torch."))


def common_dtype(operands: Sequence[Any]) -> torch.dtype:
    """The type to which torch brings these places and plain numbers before it combines them."""

    def like(operand: Any) -> Any:
        is_place = isinstance(operand, Place)
        return torch.empty([1] * len(operand.shape), dtype=operand.dtype) if is_place else operand

    def combined(left: Any, right: Any) -> torch.Tensor:
        return torch.empty([1] * max(np.ndim(left), np.ndim(right)), dtype=torch.result_type(left, right))

    given = [like(operand) for operand in operands if operand is not None]
    return reduce(combined, given, torch.empty((), dtype=torch.bool)).dtype


def widened(dtype: torch.dtype) -> torch.dtype:
    """torch computes on 16-bit floats in float32, and rounds only the result."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def as_operand(values: Any, dtype: torch.dtype) -> Any:
    """As `cast`, but a plain number stays plain, so that an operation can choose its formula by it."""
    if values is None or isinstance(values, jax.Array):
        return values if values is None else cast(values, dtype)
    return float(values) if dtype.is_floating_point else torch.tensor(values).to(dtype).item()


def cast(values: Any, dtype: torch.dtype) -> Array:
    target = dtype_of(dtype)
    if isinstance(values, jax.Array) and values.dtype == target and not jax.typeof(values).weak_type:
        return values
    if jnp.issubdtype(target, jnp.integer):
        values = jnp.asarray(values)
        if jnp.issubdtype(values.dtype, jnp.floating):
            values = _whole(values, torch.int64 if dtype in (torch.int64, torch.uint8) else torch.int32)
    return lax.convert_element_type(values, target)


def _whole(values: Array, dtype: torch.dtype) -> Array:
    """What NaN and floats out of range become depends on the processor, so torch is asked."""
    of_nan, of_large = torch.tensor([torch.nan, torch.inf]).to(dtype).tolist()
    values = values.astype(jnp.promote_types(values.dtype, jnp.float32))
    whole = lax.convert_element_type(values, dtype_of(dtype))
    whole = jnp.where(values >= float(torch.iinfo(dtype).max + 1), of_large, whole)
    return jnp.where(jnp.isnan(values), of_nan, whole)
