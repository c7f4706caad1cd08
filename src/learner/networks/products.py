"""Matrix products by the CPU's faster route.

torch sends them to MKL, which leaves AVX-512 unused on AMD processors. oneDNN, which torch also ships, is
twice as fast there, in the same precision, but costs more a call and has no gradient of its own.
"""

from typing import Any

import torch
from torch import Tensor

_CPU: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
_PAYS_HERE = bool(_CPU.get("avx512_f") and "AMD" in _CPU["cpu_name"] and torch._C._has_mkldnn)
_LEAST_WORK, _LEAST_SIDE = 2**22, 64  # Multiplications in a product; the shortest of its three sides.


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[N, before] by [after, before], plus [after]."""
    if _pays(x, weight):
        return OneDnnLinear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return torch.nn.functional.linear(x, weight, bias)


def batched_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """[K, N, before] by [K, before, after], plus [K, 1, after]."""
    if _pays(x, weight):
        return torch.stack([linear(*one) for one in zip(x, weight.mT, bias.squeeze(1), strict=True)])
    return torch.baddbmm(bias, x, weight)


def _pays(x: Tensor, weight: Tensor) -> bool:
    if not (_PAYS_HERE and type(x) is Tensor and x.is_cpu):  # An export traces with a subclass.
        return False
    count, (rows, columns) = x.shape[-2], weight.shape[-2:]
    return count * rows * columns >= _LEAST_WORK and min(count, rows, columns) >= _LEAST_SIDE


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        grad, of_weight = grad.contiguous(), None
        if for_weight:  # In the weight's own layout.
            of_weight = _product(grad.T, x.T) if weight.is_contiguous() else _product(x.T, grad.T).T
        return _product(grad, weight.T) if for_x else None, of_weight, grad.sum(dim=0) if for_bias else None
