"""Calls of every operation that is translated, with the edge values to try each on."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

aten = torch.ops.aten
f32, f64, bf16 = torch.float32, torch.float64, torch.bfloat16
i64, i32, i8, u8 = torch.int64, torch.int32, torch.int8, torch.uint8
INF, NAN = torch.inf, torch.nan

MILD = [0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2, -2, 2.5, 3, -3, 20, -20, 41, 100, -100]
FLOATS = [*MILD, 0.1, 1e-8, -1e-8, 1 - 2**-24, -2.5, 9.5, 82, 88.5, 90, -90, 255.5, 300, 2**24]
FLOATS += [2**31, -3e9, INF, -INF, NAN]
# Where a quotient overflows, torch's own fmod, atan2 and hypot go wrong, so those are not tried on these.
EXTREME = [1e-30, 1e19, 1e30, -1e30, 3e38, -3e38]
WHOLE = [0, 1, -1, 2, -2, 3, 7, -7, 41, 64, 65, 127, 200, 255, 2**24 + 1, 2**31 - 1, 2**53 + 1, 1 - 2**63]


class Case(NamedTuple):
    """`calls` has Python expressions, one a line or split by semicolons, of the inputs x, y and z.

    Each of `inputs` draws a tensor from a generator. `rtol` and `atol` are for floats.
    """

    calls: str
    inputs: list[Callable]
    rtol: float = 1e-5
    atol: float = 1e-30
    slow: bool = False


def edges(dtype, shape=(2048,), floats=(*FLOATS, *EXTREME), whole=WHOLE):
    """Mostly edge values, so that every pair of them meets, and among them some ordinary numbers."""

    def draw(rng):
        if not dtype.is_floating_point:
            values = torch.as_tensor(rng.choice(whole, shape))
            return values % 2 == 1 if dtype == torch.bool else values.to(dtype)
        values = np.where(rng.random(shape) < 0.9, rng.choice(floats, shape), rng.normal(0, 3, shape))
        return torch.as_tensor(values).to(dtype)

    return draw


def table(*shape, dtype=f32, odd=(INF, -INF, NAN)):
    """Many ties and zeros. Every second one also has a few `odd` values, which spoil what they touch."""

    def draw(rng):
        values = edges(dtype, shape, MILD, WHOLE[:14])(rng)
        if dtype.is_floating_point and odd and rng.random() < 0.5:
            is_odd = torch.as_tensor(rng.random(shape) < rng.choice([0.03, 0.1, 0.9]))
            values[is_odd] = torch.as_tensor(rng.choice(rng.choice(odd, 2), shape)).to(dtype)[is_odd]
        return values

    return draw


def mostly(good, bad, *shape, dtype=i64):
    """Every second one has a single `bad` value."""

    def draw(rng):
        values = torch.tensor(np.array(rng.choice(good, shape))).to(dtype)
        if rng.random() < 0.5:
            values.view(-1)[rng.integers(values.numel())] = bad[rng.integers(len(bad))]
        return values

    return draw


def index(size, *shape, dtype=i64):
    far = [2**32, -(2**63)] if dtype == i64 else []
    return mostly(range(size), [-1, -size, -size - 1, size, *far], *shape, dtype=dtype)


def within(size, *shape):
    return edges(i64, shape, whole=range(size))


finite = partial(table, odd=())


def each(names, call):
    return "\n".join(call.replace("@", name) for name in names.split()) + "\n"


def with_gradients(function, *inputs):
    inputs = [values.detach().requires_grad_() for values in inputs]
    out = function(*inputs)
    weights = torch.arange(out.numel()).view(out.shape) % 3 - 0.5
    return out.detach(), *torch.autograd.grad(out, inputs, weights.to(out.dtype))


def whole_operation(function, *inputs):
    """Outside this mode, autograd breaks such an operation down before a tape can see it."""
    with torch.inference_mode():
        return function(*inputs)


def adam(step, weight, grad, moments, **options):
    state = [weight.clone(), grad.clone(), moments[0].clone(), moments[1].abs()]
    options = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0} | options
    step(*([part] for part in state), [], [torch.full((), 3.0)], amsgrad=False, maximize=False, **options)
    return state


def lstm(x, weights, state):
    parts = [weights[0], weights[1], weights[2, :, 0].contiguous(), weights[2, :, 1].contiguous()]
    return torch.lstm(x, (state[:1], state[1:]), parts, True, 1, 0.0, True, False, False)[0]


NAMES = {"torch": torch, "aten": aten, "F": F, "nn": nn, "INF": INF, "NAN": NAN, "grads": with_gradients}
NAMES |= {"whole": whole_operation, "adam": adam, "lstm": lstm}

_SIGNS = each("abs neg sign sgn signbit floor ceil trunc round relu isnan isinf logical_not", "x.@()")
_CASTS = each("long int short char byte bool float double", "x.@()") + "whole(torch.isfinite, x)\n"
_CURVES = each(
    "exp exp2 expm1 log log1p log2 log10 sqrt rsqrt reciprocal sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh sigmoid erf erfc erfinv",
    "x.@()",
)
_PAIRS = each("add mul div eq ne lt le gt ge maximum minimum fmax fmin", "x.@(y)")
_PAIRS += each("logical_and logical_or logical_xor clamp_min clamp_max", "x.@(y)")
_PAIRS += "whole(torch.max, x, y); whole(torch.min, x, y); torch.where(x > y, x, y); torch.cat([x, y])\n"
_NUMBERS = "x - 3; 1 - x; x * 0; x * 0.1; x / 41; x + 300; x > -1; x == 0.1; x <= 2**24; x.clamp(1, 41)\n"
_NUMBERS += "x // 7; x % 7; x.fmod(7); x.div(7, rounding_mode='trunc'); x.masked_fill(x > 1, 3)\n"
_DIVISIONS = "x // y; x % y; x.fmod(y); x.div(y, rounding_mode='trunc'); x.div(y, rounding_mode='floor')"
_BITS = "~x; x & y; x | y; x ^ y\n"
_POWERS = "x ** y; x ** 2; x ** 3; x ** 0; 2 ** x; x ** 70\n"
_SUMS = "x.sum(); x.sum(1); x.sum((0, 1), keepdim=True); x.cumsum(1); x[:, :4].prod(1); x[:, :4].cumprod(1)\n"
_EXTREMES = each("amax amin max min any all", "x.@(1); x.@()")
_ORDERS = """x.argmax(1); x.argmin(1); x.argmax(); x.sort(dim=1, stable=True); x.topk(2).values
    x.sort(dim=0, descending=True, stable=True); x.topk(2, largest=False).values
"""
_PRODUCTS = "x @ y; x.T @ x; x[None] @ y[None]; x @ y[:, 0]; x[0] @ y[:, 0]; torch.addmm(y[0], x, y)\n"
_PRODUCTS += "x[:, :1] @ y[:1]; x[None, :, :1] @ y[None, :1]\n"

CASES = {
    "chains that algebra would change": Case(
        """(1 - (x * 100).tanh().round() ** 2 + 1e-8).log().isfinite(); (x / 41).long(); x + 1e8 - 1e8
        x * 1e30 * 1e-30; x.abs().exp().log().isinf(); (x.exp() * y.exp()).isnan(); x / y / z; x / (y / z)
        (x * x).sqrt().isinf(); (x > 0) * y; x - x; x / x; (x / y.exp()).isnan(); x * y + z
        x * 0.1 - (x * 0.1).view(-1, 2).amax(1).repeat_interleave(2); x ** 2 - y ** 2
        x.bfloat16().float(); x.half().float(); x.double().float(); x.long().float()""",
        [edges(f32)] * 3,
        rtol=0,
    ),
    "the squashed Gaussian's logarithm": Case(
        "(1 - x.tanh() ** 2 + 1e-8).log()",
        [lambda rng: torch.tensor(rng.choice([0.0, 0.5, -1, 10, -20, 1e9, INF], 64), dtype=f32)],
    ),
    "curves": Case(_CURVES + "x.round(decimals=1); x.round(decimals=-1)", [edges(f32)]),
    "curves of float64": Case(_CURVES, [edges(f64)], slow=True),
    "curves of integers": Case(_CURVES, [edges(i64)], slow=True),
    "curves of bfloat16": Case(_CURVES, [edges(bf16)], 0.01, 1e-6, slow=True),
    "gamma functions": Case(
        """x.lgamma(); x.digamma(); x.abs().polygamma(1); x.polygamma(2)
        (x.clamp(-20, 20).round() + 0.25).polygamma(1)""",
        [edges(f32)],
        1e-3,
        1e-3,
    ),
    "curves of two": Case(
        _POWERS + "x ** 0.5; x ** -0.5; x ** -1; x ** -2; x ** 1.5; x.atan2(y); x.hypot(y); x.clamp(max=NAN)",
        [edges(f32, floats=FLOATS)] * 2,
    ),
    "sums of two and three": Case(
        """x.logaddexp(y); x.add(y, alpha=2); x.sub(y, alpha=2); x.addcmul(y, z, value=0.5)
        x.addcdiv(y, z, value=0.5); x.lerp(y, z); x.lerp(y, 0.0); x.lerp(y, 1.0); x.lerp(y, 0.25)
        x.clamp(y, z); aten.threshold_backward(x, y, 0)""",
        [table(512)] * 3,
        atol=1e-4,
    ),
    "division of floats": Case(_DIVISIONS, [edges(f32, floats=FLOATS)] * 2),
    "signs of zeros": Case(
        each("neg abs sign round ceil trunc sqrt expm1", "1 / x.@()")
        + "1 / (x * y); 1 / (0 - x); 1 / (x // y); 1 / x.fmod(y); 1 / (x % y)",
        [edges(f32, floats=MILD)] * 2,
    ),
    "a tensor without dimensions": Case(
        "x == y; x + y; x < y; z * y; z + y.long(); z == y.long()",
        [edges(f32), edges(f64, (), [0.1, 300, 1e-8]), edges(u8)],
        rtol=0,
    ),
    "statistics": Case(
        """x.mean(); x.mean(1); x.var(1); x.var(correction=0); x.std(0); x.norm(dim=1); x.norm(1); x.norm(INF)
        x.norm(0); x.norm(3, 1); torch._foreach_norm([x, x[0]]); x.softmax(1); x.log_softmax(1)
        (x * 1.1e9).softmax(1); x[:1].var(0); x[:1].var(0, correction=2); x.sum(1, dtype=torch.int64)""",
        [table(4, 6)],
        atol=1e-5,
    ),
    "searching": Case(
        """torch.searchsorted(y.sort().values, x); torch.bucketize(x, y.sort().values, right=True)
        torch.searchsorted(y.sort().values, x, side='right'); torch.searchsorted(y.sort().values, 2)""",
        [table(4, 6), finite(5)],
    ),
    "products": Case(
        _PRODUCTS + "torch.addmm(z, x, y, beta=0, alpha=2); torch.baddbmm(z, x[None], y[None], beta=0.5)",
        [table(3, 4), table(4, 5), table(5)],
        atol=1e-2,
    ),
    "small integers": Case(
        _BITS + "x.cumsum(0); x.sum(); x ** 2; x ** y; x + 300; x > -1; x / 41", [edges(u8, (256,))] * 2
    ),
    "products of integers": Case(_PRODUCTS, [edges(i64, (3, 4)), edges(i64, (4, 5))]),
    "new tensors": Case(
        each("empty zeros ones", "torch.@(2).fill_(3); torch.@_like(x).zero_(); x.new_@(2).copy_(x[0, 0])")
        + """torch.empty_strided((2,), (1,)).zero_(); torch.empty_permuted((2,), (0,)).zero_()
        x.new_empty_strided((2,), (1,)).zero_(); torch.zeros(2); torch.zeros_like(x); x.new_zeros(2)
        torch.ones(2); torch.ones_like(x); x.new_ones(2); torch.full((2,), -INF); torch.full_like(x, NAN)
        x.new_full((2,), 2.7, dtype=torch.uint8); torch.scalar_tensor(1e-8); torch.tensor([2**53 + 1, -1])
        torch.arange(0, 1, 0.1); torch.arange(5, -5, -3); torch.linspace(-5, 5, 11); torch.eye(2, 3)""",
        [table(3, 4)],
    ),
    "moving elements": Case(
        """x.T.clone(); torch.stack([x, x], 1); x.repeat(2, 1, 2); x.flip(0, 1); x.tril(-1); x.triu(1)
        F.pad(x, (1, -1, 2, 0), value=-INF); torch.cat([x, x.new_zeros(0)], 1); x.diagonal().clone()
        grads(lambda x: x[1:, ::2] * 1, x); grads(lambda x: x[:, -1] * 1, x); x.long().copy_(x[0])""",
        [table(3, 4)],
    ),
    "layer norm": Case(
        "grads(lambda x, y, z: F.layer_norm(x, [4], y, z), x, y, z); F.layer_norm(x, [3, 4])",
        [table(3, 4), finite(4), finite(4)],
        1e-3,
        1e-2,
    ),
    "convolution": Case(
        "grads(lambda x, y, z: F.conv2d(x, y, z, stride=2, padding=1), x, y, z)",
        [table(2, 2, 5, 5), finite(3, 2, 3, 3), finite(3)],
        atol=1e-2,
    ),
    "other convolutions": Case(
        """grads(lambda x, y: F.conv2d(x, y[:, :1], groups=2, dilation=2), x, y)
        grads(lambda x, y: F.conv1d(x[:, :, 0], y[:, :, 0], stride=2), x, y)
        grads(lambda x, y: F.conv2d(x, y[:, :, :1, :1], stride=2), x, y)
        grads(lambda x, y: F.conv3d(x[:, None], y[:, None]), x, y)""",
        [finite(2, 2, 5, 5), finite(4, 2, 2, 2)],
        atol=1e-2,
        slow=True,
    ),
    "pooling": Case(
        """grads(lambda x: F.max_pool2d(x, 2, padding=1), x); F.max_pool2d(x, 2, 1, return_indices=True)
        grads(lambda x: F.avg_pool2d(x, 2, padding=1, count_include_pad=False), x)
        grads(lambda x: F.adaptive_avg_pool2d(x, (2, 3)), x)""",
        [table(1, 2, 4, 5)],
        atol=1e-4,
    ),
    "lstm": Case(
        "grads(lambda x, y, z: lstm(x, y / 50, z / 50), x, y, z)",
        [finite(3, 2, 2), finite(3, 8, 2), finite(2, 2, 2)],
        1e-3,
        1e-3,
    ),
    "adam": Case(
        """adam(torch._fused_adam_, x, y, z); adam(torch._fused_adam_, x, y, z, weight_decay=0.5)
        adam(torch._fused_adamw_, x, y, z, weight_decay=0.5)""",
        [table(32), table(32), table(2, 32)],
        1e-4,
        1e-5,
    ),
    "weight norm": Case(
        "grads(lambda x, y: torch._weight_norm(x, y), x, y)", [finite(3, 4), finite(3, 1)], 1e-4, 1e-4
    ),
    "lists and changes in place": Case(
        """torch._foreach_add([x, y], [y, x], alpha=2); torch._foreach_addcmul([x], [y], [y], 0.5)
        torch._foreach_div([x, y], [2, 41]); F.hardtanh_(x.clone()); x.clone().mul_(y.double())""",
        [table(8)] * 2,
        atol=1e-4,
    ),
    "activations": Case(
        each(
            "softplus logsigmoid silu gelu elu leaky_relu mish hardtanh hardswish relu6 tanh sigmoid",
            "grads(F.@, x)",
        )
        + "grads(lambda x: x.view(-1, 4).logsumexp(1), x); x.nan_to_num(); x.logit(); x.xlogy(x)",
        [finite(256)],
        atol=1e-5,
        slow=True,
    ),
    "writing through a mask": Case(
        "x.index_put((x > 0,), y); x.index_put((x[:, 0] > 0,), y, accumulate=True)", [table(3, 4), table()]
    ),
}

for dtype in f32, i64, u8, f64, i32, i8, bf16, torch.bool:
    slow = dtype != f32
    rtol = 0.02 if dtype == bf16 else 0
    calls = _CASTS + _PAIRS + ("" if dtype.is_floating_point else _BITS)
    calls += "x.sign()" if dtype == torch.bool else _SIGNS + _NUMBERS + "x - y"
    CASES[f"elements of {dtype}"] = Case(calls, [edges(dtype)] * 2, rtol, slow=slow)
    calls = _SUMS + _EXTREMES + ("" if dtype == torch.bool else _ORDERS)
    atol = 2 if dtype == bf16 else 1e-3
    CASES[f"reductions of {dtype}"] = Case(calls, [table(4, 6, dtype=dtype)], rtol or 1e-5, atol, slow)

for dtype in i64, u8, i32, i8:
    CASES[f"powers of {dtype}"] = Case(_POWERS + "x ** 0.5", [edges(dtype)] * 2, slow=dtype != i64)
    # torch's process dies of the least integer over -1, so that is left out.
    divisors = mostly([1, 2, -2, 3, -7, 41, 127], [0], 64, dtype=dtype)
    for call in _DIVISIONS.split("; "):
        slow = (call, dtype) != ("x // y", i64)
        CASES[f"{call} of {dtype}"] = Case(call, [edges(dtype, (64,)), divisors], slow=slow)

for left, right in (i64, f32), (u8, i8), (f32, f64), (torch.bool, f32), (i32, i64), (bf16, f32):
    CASES[f"{left} with {right}"] = Case(_PAIRS, [edges(left), edges(right)], 0, slow=True)

# Each of these may raise an error, and so has a program of its own.
_ALONG = [table(3, 4), index(4, 3, 2), table(3, 2)]
_ONE_ALONG = [table(3, 4), index(4, 3, 1), table(3, 1)]
_ROWS = [table(4, 3), index(4, 2), table(2, 3)]
_CHANCES = mostly([0, 1, 0.25, 0.5], [-0.1, 1.1, NAN, INF], 3, 4, dtype=f32)
for inputs, calls in [
    (_ALONG, "x.gather(1, y); x.scatter(1, y, z); x.scatter_add(1, y, z); x.scatter_reduce(1, y, z, 'amax')"),
    (_ONE_ALONG, "x.gather(-1, y); x.scatter(1, y, 2.5); x.scatter_add(1, y, z)"),
    (_ROWS, "x[y]; x.T[:, y]; x.index_select(0, y); aten._unsafe_index(x, [y]); x.index_put((y,), z)"),
    (_ROWS, "x.clone().index_put_((y,), z, True); aten._index_put_impl_(x.clone(), [y], z)"),
    (_ROWS, "aten._unsafe_index_put(x, [y], z); grads(lambda x: F.embedding(y, x, padding_idx=1), x)"),
    (_ROWS, "x.index_add(0, y, z); x.clone().index_copy_(0, y, z); x.index_fill(0, y, 2); x[:, 0].take(y)"),
    (_ROWS, "x.index_fill(0, y, z[0, 0])"),
    (_ROWS, "grads(lambda x: F.nll_loss(x.T[:2], y), x); x[y, y % 3]; x.index_select(0, y[0])"),
    ([table(4, 3), index(4, 2, dtype=i32)], "x[y]; F.embedding(y, x)"),
    ([_CHANCES, _CHANCES], "F.binary_cross_entropy(x, y); x.bernoulli(); torch.multinomial(x, 1)"),
    ([_CHANCES], "(torch._assert_async((x <= 1).all(), 'x is over 1'), x + 1)[1]"),
    ([table(3, 4), _CHANCES], "torch.normal(x, y); torch.normal(x, 2.0); torch.normal(1.0, y)"),
]:
    for call in calls.split("; "):
        name = call if call not in CASES else f"{call}, again"
        CASES[name] = Case(call, inputs, atol=1e-4)

for dtype in f32, i64:
    CASES[f"scattering of {dtype}"] = Case(
        each("sum prod mean amax amin", "x.scatter_reduce(1, y, z, '@', include_self=False)")
        + "x.scatter_reduce(1, y, z, 'mean'); x.scatter(1, y, 2, reduce='multiply')",
        [table(3, 4, dtype=dtype), within(4, 3, 3), table(3, 5, dtype=dtype)],
        atol=1e-4,
        slow=dtype != f32,
    )
