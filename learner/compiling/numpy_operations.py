"""The operations that DQN, MDQN, SAC and XQC act with, in numpy.

Each takes the array for its result, and then torch's arguments. It returns the calls that fill that array.
Each needs a case in tests/test_learner/test_translations.py.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from learner.compiling.tape import CannotCompile

Call = Callable[[], object]

_ONE_THREAD = 2**18  # Multiplications. For a larger product, numpy's BLAS starts threads that spin.


def _elementwise(function: np.ufunc, out: np.ndarray, *args: Any) -> list[Call]:
    """It computes in the type of the result, as torch does. numpy would convert a number at each call."""
    arrays = [arg if isinstance(arg, np.ndarray) else np.array(arg).astype(out.dtype) for arg in args]
    if all(array.dtype == out.dtype for array in arrays):
        return [partial(function, *arrays, out=out)]
    return [partial(function, *arrays, out=out, dtype=out.dtype, casting="unsafe")]


def _scaled(function: np.ufunc, out: np.ndarray, left: Any, right: Any, alpha: float = 1) -> list[Call]:
    if alpha == 1:
        return _elementwise(function, out, left, right)
    scaled = np.empty_like(right, out.dtype)
    return _elementwise(np.multiply, scaled, right, alpha) + _elementwise(function, out, left, scaled)


def _cast(out: np.ndarray, x: np.ndarray) -> list[Call]:
    if x.dtype.kind == "f" and out.dtype.kind in "iu":  # The two differ on floats that are out of range.
        return [partial(torch.from_numpy(out).copy_, torch.from_numpy(x))]
    return [partial(np.copyto, out, x, "unsafe")]


def _addcmul(out: np.ndarray, base: Any, left: Any, right: Any, value: float = 1) -> list[Call]:
    product = np.empty_like(out)
    return _elementwise(np.multiply, product, left, right) + _scaled(np.add, out, base, product, value)


def _clamp(out: np.ndarray, x: np.ndarray, low: Any = None, high: Any = None) -> list[Call]:
    if low is None:
        return _elementwise(np.minimum, out, x, high)
    return _elementwise(np.maximum, out, x, low) + ([] if high is None else _clamp(out, out, None, high))


def _product(out: np.ndarray, left: np.ndarray, right: np.ndarray) -> list[Call]:
    if len(left) * right.size <= _ONE_THREAD:
        return [partial(np.dot, left, right, out)]
    return [partial(torch.mm, torch.from_numpy(left), torch.from_numpy(right), out=torch.from_numpy(out))]


def _added_product(out: np.ndarray, bias: np.ndarray, left: np.ndarray, right: np.ndarray) -> list[Call]:
    if np.may_share_memory(out, bias):
        raise CannotCompile("numpy has no addmm in place here")
    return _product(out, left, right) + _elementwise(np.add, out, out, bias)


def _layer_norm(out: np.ndarray, x: np.ndarray, _: Any, weight: Any, bias: Any, eps: float) -> list[Call]:
    """A mean is a product with `shares`, which is faster than a reduction."""
    if x.ndim != 2 or np.ndim(weight) != 1 or bias is None:
        raise CannotCompile("numpy has only a layer norm of rows, with a weight and a bias")
    shares = np.full((x.shape[1], 1), 1 / x.shape[1], x.dtype)
    mean = np.empty((len(x), 1), x.dtype)
    squares = np.empty_like(out)
    return [
        *_product(mean, x, shares),
        *_elementwise(np.subtract, out, x, mean),
        *_elementwise(np.square, squares, out),
        *_product(mean, squares, shares),
        *_elementwise(np.add, mean, mean, eps),
        *_elementwise(np.sqrt, mean, mean),
        *_elementwise(np.divide, out, out, mean),
        *_elementwise(np.multiply, out, out, weight),
        *_elementwise(np.add, out, out, bias),
    ]


def _sum(out: np.ndarray, x: np.ndarray, axes: Sequence[int] | None, keepdim: bool = False) -> list[Call]:
    return [partial(np.add.reduce, x, tuple(axes) if axes else None, out.dtype, out, keepdim)]


OPERATIONS: dict[str, Callable[..., list[Call]]] = {
    "_to_copy": _cast,
    "add": partial(_scaled, np.add),
    "addcmul": _addcmul,
    "addmm": _added_product,
    "argmax": lambda out, x, axis: [partial(x.argmax, axis, out)],
    "cat": lambda out, parts, axis=0: [partial(np.concatenate, parts, axis, out, casting="unsafe")],
    "clamp": _clamp,
    "div": partial(_elementwise, np.divide),
    "exp": partial(_elementwise, np.exp),
    "logaddexp": partial(_elementwise, np.logaddexp),
    "mm": _product,
    "native_layer_norm": _layer_norm,
    "neg": partial(_elementwise, np.negative),
    "relu": lambda out, x: _elementwise(np.maximum, out, x, 0),
    "rsub": lambda out, x, number: _elementwise(np.subtract, out, number, x),
    "sub": partial(_scaled, np.subtract),
    "sum": _sum,
    "tanh": partial(_elementwise, np.tanh),
}
