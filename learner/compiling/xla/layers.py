"""Operations that torch runs as one kernel: layers, and Adam's step. See operations.py."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from learner.compiling.tape import CannotCompile
from learner.compiling.xla.products import product_of_transposed


def _layer_norm(x: Array, shape: list[int], weight: Any, bias: Any, eps: float) -> tuple[Array, ...]:
    axes = tuple(range(-len(shape), 0))
    mean = x.mean(axes, keepdims=True)
    scale = lax.rsqrt(jnp.square(x - mean).mean(axes, keepdims=True) + eps)
    out = (x - mean) * scale
    out = out if weight is None else out * weight
    return out if bias is None else out + bias, mean, scale


def _layer_norm_backward(
    grad: Array, x: Array, shape: list[int], mean: Array, scale: Array, weight: Any, bias: Any, wanted: Any
) -> tuple[Array, ...]:
    inner = tuple(range(-len(shape), 0))
    outer = tuple(range(x.ndim - len(shape)))
    normal = (x - mean) * scale
    scaled = grad if weight is None else grad * weight
    explained = scaled.mean(inner, keepdims=True) + normal * (scaled * normal).mean(inner, keepdims=True)
    return scale * (scaled - explained), (grad * normal).sum(outer), grad.sum(outer)


def _convolution(
    x: Array, weight: Array, bias: Any, stride: Any, padding: Any, dilation: Any,
    transposed: bool, output_padding: Any, groups: int,
) -> Array:  # fmt: skip
    if transposed:
        raise CannotCompile("the compiler lacks transposed convolutions")
    sides = x.ndim - 2
    stride, padding, dilation = (
        np.broadcast_to(part, sides).tolist() for part in (stride, padding, dilation)
    )
    out = lax.conv_general_dilated(
        x, weight, stride, [(pad, pad) for pad in padding], rhs_dilation=dilation, feature_group_count=groups
    )
    return out if bias is None else out + bias.reshape(-1, *[1] * sides)


def _convolution_backward(grad: Array, x: Array, weight: Array, bias_shape: Any, *options: Any) -> Any:
    _, back = jax.vjp(lambda x, weight: _convolution(x, weight, None, *options[:-1]), x, weight)
    for_x, for_weight = back(grad)
    stride, padding, dilation, _, _, groups, _ = options
    if x.ndim == 4 and groups == 1:  # As one product, the weight's is many times faster than XLA's own.
        pixels = jnp.moveaxis(x, 1, -1)
        seen = _windows(pixels, 0, weight.shape[2:], stride, padding, dilation, False, first_axis=1)
        patches = jnp.concatenate(seen, axis=-1).reshape(-1, weight[0].size)
        product = jnp.moveaxis(grad, 1, 0).reshape(len(weight), -1) @ patches
        for_weight = jnp.moveaxis(product.reshape(len(weight), *weight.shape[2:], -1), -1, 1)
    return for_x, for_weight, grad.sum((0, *range(2, grad.ndim)))


def _windows(
    x: Array, fill: float, kernel: Any, stride: Any, padding: Any, dilation: Any, ceil: bool,
    first_axis: int = -2,
) -> list[Array]:  # fmt: skip
    """For each element of a 2D kernel, what it meets at every output. The two axes are neighbours."""
    if ceil:
        raise CannotCompile("the compiler lacks pooling with ceil_mode")
    sizes = (np.broadcast_to(part, 2).tolist() for part in (kernel, stride or kernel, padding, dilation))
    seen = [x]
    for axis, (size, step, pad, gap) in enumerate(zip(*sizes, strict=True), first_axis % x.ndim):
        widths = [(pad, pad) if other == axis else (0, 0) for other in range(x.ndim)]
        padded = [jnp.pad(part, widths, constant_values=fill) if pad else part for part in seen]
        length = x.shape[axis] + 2 * pad - (size - 1) * gap
        starts = range(0, size * gap, gap)
        seen = [lax.slice_in_dim(part, at, at + length, step, axis) for part in padded for at in starts]
    return seen


def _max_pool(
    x: Array, kernel: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> tuple[Array, Array]:
    options = (kernel, stride, padding, dilation, ceil)
    seen = jnp.stack(_windows(x, -np.inf, *options))
    count = x.shape[-2] * x.shape[-1]
    places = jnp.arange(count).reshape(*[1] * (x.ndim - 2), *x.shape[-2:])
    places = jnp.stack(_windows(places, count, *options))
    best = seen.max(0)
    # torch takes the last NaN, or else the first of the largest, and never the padding.
    last_nan = jnp.where(jnp.isnan(seen), places, 0).max(0)
    return best, jnp.where(jnp.isnan(best), last_nan, jnp.where(seen == best, places, count).min(0))


def _max_pool_backward(grad: Array, x: Array, *options: Any) -> Array:
    places = options[-1].reshape(-1, grad.shape[-2] * grad.shape[-1])
    planes = jnp.zeros((len(places), x.shape[-2] * x.shape[-1]), grad.dtype)
    return planes.at[jnp.arange(len(places))[:, None], places].add(grad.reshape(places.shape))


def _average_pool(
    x: Array, kernel: Any, stride: Any = (), padding: Any = 0, ceil: bool = False,
    counts_padding: bool = True, divisor: int | None = None,
) -> Array:  # fmt: skip
    options = (kernel, stride, padding, 1, ceil)
    count = sum(_windows(jnp.ones(x.shape[-2:], x.dtype), counts_padding, *options))
    return jnp.stack(_windows(x, 0, *options)).sum(0) / (divisor or count)


def _average_pool_backward(grad: Array, x: Array, *options: Any) -> Array:
    return jax.vjp(lambda x: _average_pool(x, *options), x)[1](grad)[0]


def _adaptive_pool(x: Array, size: Any) -> Array:
    for axis, bins in zip((x.ndim - 2, x.ndim - 1), size, strict=True):
        length = x.shape[axis]
        spans = [(place * length // bins, math.ceil((place + 1) * length / bins)) for place in range(bins)]
        x = jnp.stack([lax.slice_in_dim(x, start, end, axis=axis).mean(axis) for start, end in spans], axis)
    return x


def _adaptive_pool_backward(grad: Array, x: Array) -> Array:
    return jax.vjp(lambda x: _adaptive_pool(x, grad.shape[-2:]), x)[1](grad)[0]


def _lstm_cell(cell: Array, gates: Array) -> tuple[Array, Array]:
    """The next cell, and the output."""
    enter, keep, new, leave = jnp.split(gates, 4, axis=-1)
    cell = lax.logistic(keep) * cell + lax.logistic(enter) * jnp.tanh(new)
    return cell, lax.logistic(leave) * jnp.tanh(cell)


def _lstm_layer(*args: Any) -> tuple[Any, ...]:
    """From [time, batch, inputs]. The last result is oneDNN's workspace, which no program reads."""
    x, input_weight, state_weight, input_bias, state_bias, hidden, cell, reverse = args[:8]

    def step(state: tuple[Array, Array], gates: Array) -> tuple[tuple[Array, Array], Array]:
        hidden, cell = state
        cell, hidden = _lstm_cell(cell, gates + hidden @ state_weight.T)
        return (hidden, cell), hidden

    from_inputs = x @ input_weight.T + (input_bias + state_bias if args[12] else 0)
    state, outputs = lax.scan(step, (hidden, cell), from_inputs, reverse=reverse)
    return outputs, *state, 0


def _lstm_layer_backward(*args: Any) -> tuple[Any, ...]:
    """The outputs are known, so all products but one take every step at once."""
    x, input_weight, state_weight, input_bias, state_bias, hidden, cell, outputs = args[:8]
    reverse = args[13]
    has_biases = args[17]
    for_outputs, for_hidden, for_cell = (
        jnp.zeros_like(like) if grad is None else grad.reshape(like.shape)
        for like, grad in zip((outputs, hidden, cell), args[10:13], strict=True)
    )
    before = jnp.concatenate([outputs[1:], hidden[None]] if reverse else [hidden[None], outputs[:-1]])
    gates = x @ input_weight.T + before @ state_weight.T + (input_bias + state_bias if has_biases else 0)
    _, cells = lax.scan(lambda cell, gates: (_lstm_cell(cell, gates)[0], cell), cell, gates, reverse=reverse)

    def step(grads: tuple[Array, Array], given: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
        (for_hidden, for_cell) = grads
        (cell, gates, for_output) = given
        for_cell, for_gates = jax.vjp(_lstm_cell, cell, gates)[1]((for_cell, for_hidden + for_output))
        return (for_gates @ state_weight, for_cell), for_gates

    for_state, for_gates = lax.scan(
        step, (for_hidden, for_cell), (cells, gates, for_outputs), reverse=not reverse
    )
    rows = for_gates.reshape(-1, len(input_weight))
    for_weights = [product_of_transposed(rows.T, seen.reshape(len(rows), -1)) for seen in (x, before)]
    for_bias = rows.sum(0) if has_biases else 0
    return for_gates @ input_weight, *for_weights, for_bias, for_bias, *for_state


def _adam(
    weights: list[Array], grads: list[Array], means: list[Array], squares: list[Array], peaks: list[Array],
    steps: list[Array], *, lr: Any, beta1: float, beta2: float, weight_decay: float, eps: float,
    amsgrad: bool, maximize: bool, grad_scale: Any = None, found_inf: Any = None, decoupled: bool = False,
) -> list[list[Any]]:  # fmt: skip
    if amsgrad or maximize or grad_scale is not None or found_inf is not None:
        raise CannotCompile("the compiler lacks Adam's amsgrad, maximize and gradient scaling")
    factors: dict[int, tuple[Array, Array]] = {}  # Parameters often share one count of steps.
    stepped = []
    for weight, grad, mean, square, step in zip(weights, grads, means, squares, steps, strict=True):
        if id(step) not in factors:
            warm1, warm2 = (1 - beta ** step.astype(jnp.float64) for beta in (beta1, beta2))
            factors[id(step)] = ((lr / warm1).astype(weight.dtype), lax.rsqrt(warm2).astype(weight.dtype))
        size, correction = factors[id(step)]
        if weight_decay and decoupled:
            weight = weight * (1 - lr * weight_decay)
        elif weight_decay:
            grad = grad + weight_decay * weight
        mean = mean + (1 - beta1) * (grad - mean)
        square = beta2 * square + (1 - beta2) * grad * grad
        stepped.append((weight - size * mean / (lax.sqrt(square) * correction + eps), mean, square))
    new_weights, new_means, new_squares = map(list, zip(*stepped, strict=True))
    return [new_weights, [None] * len(grads), new_means, new_squares]


OPERATIONS: dict[str, Callable[..., Any]] = {
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "max_pool2d_with_indices": _max_pool,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "avg_pool2d": _average_pool,
    "avg_pool2d_backward": _average_pool_backward,
    "_adaptive_avg_pool2d": _adaptive_pool,
    "_adaptive_avg_pool2d_backward": _adaptive_pool_backward,
    "mkldnn_rnn_layer": _lstm_layer,
    "mkldnn_rnn_layer_backward": _lstm_layer_backward,
    "_fused_adam": _adam,
    "_fused_adamw": partial(_adam, decoupled=True),
}
