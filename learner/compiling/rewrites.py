"""States an operation that a compiler lacks in simpler ones: by torch's decompositions, where it has one."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from learner.torch_private import Operation, assert_async, decomposition, weight_norm_backward

aten = torch.ops.aten

# An operation of our own, by which a rewrite keeps the errors of what it replaces.
REQUIRE = "apex_rl::require"
_library = torch.library.Library("apex_rl", "DEF")
_library.define("require(Tensor holds, str message) -> ()")


def _raise_unless(holds: Tensor, message: str) -> None:
    if not holds.all():
        raise ValueError(message)


_library.impl("require", _raise_unless, "CompositeExplicitAutograd")
_require = torch.ops.apex_rl.require.default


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


# torch's decompositions of these leave out the checks that its kernels make.


def _embedding(weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    return weight.index_select(0, indices.reshape(-1)).view(*indices.shape, weight.shape[1])


def _without_negative_index(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    _require(args[2] >= 0, f"in {operation.name().removeprefix('aten::')}, an index is negative")
    return _decomposed(operation, *args, **kwargs)


def _index_fill(values: Tensor, dim: int, index: Tensor, fill: Any) -> Any:
    """Its index may count from the end, unlike that of `index_copy`, into which it is broken down."""
    size = values.shape[dim] if values.ndim else 1
    from_start = torch.where(index < 0, index + size, index)
    return _decomposed(aten.index_fill.int_Scalar, values, dim, from_start, fill)


def _binary_cross_entropy(chance: Tensor, target: Tensor, *args: Any, **kwargs: Any) -> Any:
    for values in chance, target:
        _require(_is_chance(values), "in binary_cross_entropy, an input or a target is not from 0 to 1")
    return _decomposed(aten.binary_cross_entropy.default, chance, target, *args, **kwargs)


def _decomposed(operation: Operation, *args: Any, **kwargs: Any) -> Any:
    function = decomposition(operation)
    return function(*args, **kwargs) if function else NotImplemented


def _is_chance(values: Tensor) -> Tensor:
    return (values >= 0) & (values <= 1)


# Draws that depend on tensors become arithmetic on plain ones, which take the same random numbers.


def _normal(mean: Any, std: Any = 1.0, *, generator: torch.Generator | None = None) -> Tensor:
    if torch.is_tensor(std):
        _require(std >= 0, "in normal, a standard deviation is negative or NaN")
    like = torch.as_tensor(mean + std)
    return like.new_empty(like.shape).normal_(generator=generator) * std + mean


def _bernoulli(chance: Tensor, *, generator: torch.Generator | None = None) -> Tensor:
    _require(_is_chance(chance), "in bernoulli, a probability is not from 0 to 1")
    return (chance.new_empty(chance.shape).uniform_(generator=generator) < chance).to(chance.dtype)


def _multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: torch.Generator | None = None
) -> Any:
    if replacement and count > 1:
        return NotImplemented
    is_valid = ((weights >= 0) & (weights < torch.inf)).all(-1) & (weights.sum(-1) > 0)
    _require(is_valid, "in multinomial, a probability is negative, infinite or NaN, or all of them are 0")
    return (weights / torch.empty_like(weights).exponential_(generator=generator)).topk(count).indices


_OWN: dict[Any, Callable[..., Any]] = {
    weight_norm_backward: _weight_norm_backward,
    assert_async: _require,  # Some of torch's decompositions check their inputs by this.
    aten.embedding.default: _embedding,
    aten.index_add.default: partial(_without_negative_index, aten.index_add.default),
    aten.index_copy.default: partial(_without_negative_index, aten.index_copy.default),
    aten.index_fill.int_Scalar: _index_fill,
    aten.index_fill.int_Tensor: _index_fill,
    aten.binary_cross_entropy.default: _binary_cross_entropy,
    aten.normal.Tensor_Tensor: _normal,
    aten.normal.Tensor_float: _normal,
    aten.normal.float_Tensor: _normal,
    aten.bernoulli.default: _bernoulli,
    aten.multinomial.default: _multinomial,
}
