"""Copies of modules, for networks that must not share their weights."""

import copy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Module = TypeVar("Module", bound=nn.Module)


def copy_of(module: Module, copied: dict[int, Any] | None = None) -> Module:
    """`copied` is the memo of `deepcopy`. Over several calls, it keeps tied weights tied."""
    copied = {} if copied is None else copied
    # Hooks such as spectral_norm's leave computed tensors on a module, which torch refuses to copy.
    for part in module.modules():
        for value in vars(part).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                copied[id(value)] = value.detach().clone()
    return copy.deepcopy(module, copied)


def apart_from(module: nn.Module, other: nn.Module) -> nn.Module:
    """`module`, with a copy in the place of each layer and tensor that it has in common with `other`."""
    if module is other:
        return copy_of(module)
    copied: dict[int, Any] = {}
    layers = list(module.named_modules(remove_duplicate=False))
    others = set(other.modules())
    for path, layer in layers:
        if layer in others:
            module.set_submodule(path, copy_of(layer, copied))
    shared = {_memory(tensor) for _, tensor in _tensors(other)}
    for path, tensor in _tensors(module):
        if _memory(tensor) in shared:
            owner, _, name = path.rpartition(".")
            setattr(module.get_submodule(owner), name, copy.deepcopy(tensor, copied))
    return module


def _tensors(module: nn.Module) -> list[tuple[str, Tensor]]:
    return [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]


def _memory(tensor: Tensor) -> int:
    """Two parameters made from one tensor are two objects with the same memory."""
    has_memory = not nn.parameter.is_lazy(tensor) and tensor.layout is torch.strided and tensor.numel()
    return tensor.data_ptr() if has_memory else id(tensor)
