"""States an operation that a compiler lacks in simpler ones: by torch's decompositions, where it has one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from learner.torch_private import Operation, decomposition, weight_norm_backward

aten = torch.ops.aten


def rewrite_of(operation: Operation) -> Callable[..., Any] | None:
    name, _, overload = operation.name().removeprefix("aten::").partition(".")
    if operation in _OWN:
        return _OWN[operation]
    if name.startswith("_foreach_"):
        return _one_by_one(name.removeprefix("_foreach_"))
    if name.endswith("_") and (
        functional := getattr(getattr(aten, name[:-1], None), overload or "default", None)
    ):
        return partial(_in_place, functional)
    return decomposition(operation)


def _in_place(functional: Callable[..., Tensor], target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return target.copy_(functional(target, *args, **kwargs))


def _one_by_one(name: str) -> Callable[..., Any] | None:
    """An operation on lists of tensors, as one call for each place in the lists."""
    single = getattr(Tensor, name, None)
    if single is None:
        return None

    def run(*args: Any, **kwargs: Any) -> list[Tensor] | None:
        results = []
        for place in range(len(args[0])):
            own = [arg[place] if isinstance(arg, list) else arg for arg in args]
            factor = {"value": own.pop()} if name.startswith("addc") and len(own) == 4 else {}
            results.append(single(*own, **factor, **kwargs))
        return None if name.endswith("_") else results

    return run


def _weight_norm_backward(
    grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    along = (grad * direction).sum_to_size(norms.shape) / norms
    return length / norms * (grad - direction * along / norms), along


# Draws that depend on tensors become arithmetic on plain ones, which take the same random numbers.


def _normal(mean: Any, std: Any = 1.0, *, generator: torch.Generator | None = None) -> Tensor:
    like = torch.as_tensor(mean + std)
    return like.new_empty(like.shape).normal_(generator=generator) * std + mean


def _bernoulli(chance: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    return (chance.new_empty(chance.shape).uniform_(generator=generator) < chance).to(chance.dtype)


def _multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: torch.Generator | None = None
) -> Any:
    if replacement and count > 1:
        return NotImplemented
    return (weights / torch.empty_like(weights).exponential_(generator=generator)).topk(count).indices


_OWN: dict[Any, Callable[..., Any]] = {
    weight_norm_backward: _weight_norm_backward,
    aten.normal.Tensor_Tensor: _normal,
    aten.normal.Tensor_float: _normal,
    aten.normal.float_Tensor: _normal,
    aten.bernoulli.default: _bernoulli,
    aten.multinomial.default: _multinomial,
}
