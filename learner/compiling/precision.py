"""Large matrix products in bfloat16. Weights, gradients and all else stay float32."""

from typing import Any

import torch
from torch import Tensor

from learner.torch_private import Operation, OperationMode, definition

# A product is large if it has this many multiplications, and none of its three dimensions is shorter.
_LEAST_WORK = 2**22
_LEAST_SIDE = 64
LARGE = f"at least {_LEAST_WORK:,} multiplications, and no side under {_LEAST_SIDE}"
AUTO_WORK = 2**24  # With this many multiplications in a product, bfloat16 has measured faster.

_aten = torch.ops.aten
_PLAIN = (_aten.mm.default, _aten.bmm.default)
_WITH_BIAS = (_aten.addmm.default, _aten.baddbmm.default)


def cpu_has_bfloat16() -> bool:
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


class Bfloat16Products(OperationMode):
    """This mode works below autograd, so it applies to backward passes too, and a trace sees its casts."""

    was_used = False

    def run(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if operation in (*_PLAIN, *_WITH_BIAS) and not kwargs and _is_large(*args[-2:]):
            self.was_used = True
            product = (args[-2].bfloat16() @ args[-1].bfloat16()).float()
            return product + args[0] if operation in _WITH_BIAS else product
        if function := definition(operation):
            with self:
                return function(*args, **kwargs)
        return operation(*args, **kwargs)


def _is_large(left: Tensor, right: Tensor) -> bool:
    sides = (*left.shape[-2:], right.shape[-1])
    work = sides[0] * sides[1] * sides[2]
    return left.dtype is torch.float32 and work >= _LEAST_WORK and min(sides) >= _LEAST_SIDE
