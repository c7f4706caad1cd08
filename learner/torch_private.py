"""Every private name of torch that the learner uses. pyproject.toml allows only tested versions."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch

try:
    from torch._decomp import decomposition_table
    from torch._ops import OpOverload as Operation
    from torch.utils._python_dispatch import TorchDispatchMode

    fused_adam = torch._fused_adam_
    foreach_copy = torch._foreach_copy_
    foreach_div = torch._foreach_div
    foreach_lerp = torch._foreach_lerp_
    foreach_norm = torch._foreach_norm
    assert_async = torch.ops.aten._assert_async.msg
    weight_norm_backward = torch.ops.aten._weight_norm_interface_backward.default
    _COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
    _has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"torch {torch.__version__} lacks a private name that apex-rl uses ({error}); "
        "install a version that apex-rl's requirements allow"
    ) from error

__all__ = ["Operation"]


class OperationMode(TorchDispatchMode):
    """While it is entered, `run` gets every operation on tensors, those of backward passes included."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    def run(self, operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping torch's own compiler starts with importing it, which takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.run(func, args, kwargs or {})


def written_arguments(operation: Operation, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments that an operation changes in place, by name."""
    declared = operation._schema.arguments
    given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    return {
        argument.name: given[argument.name]
        for argument in declared
        if argument.alias_info is not None and argument.alias_info.is_write
    }


def definition(operation: Operation) -> Callable[..., Any] | None:
    """The function behind an operation that has no kernel of its own, but only calls others."""
    if operation.namespace == "prims":
        return getattr(operation, "impl_aten", None)
    if _has_kernel(operation.name(), _COMPOSITE):
        return lambda *args, **kwargs: operation._op_dk(_COMPOSITE, *args, **kwargs)
    return None


def decomposition(operation: Operation) -> Callable[..., Any] | None:
    """torch's own statement of an operation in simpler ones."""
    return decomposition_table.get(operation)


def distributions_validate() -> bool:
    return torch.distributions.Distribution._validate_args


def abandon_graph_pool(pool: Any) -> None:
    """Stop giving a CUDA graph's pool new tensors, and free it, unless torch has seen to that."""
    device = torch.cuda.current_device()
    with suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(device, pool)
        torch._C._cuda_releasePool(device, pool)


def gloo_on(address: str, store: Any, rank: int, size: int, timeout: timedelta) -> Any:
    """A process group that listens on `address`. The public way takes that of the host's name."""
    gloo: Any = torch.distributed.ProcessGroupGloo
    options = gloo._Options()
    options._devices = [gloo.create_device(hostname=address)]
    options._timeout = timeout
    return gloo(store, rank, size, options)
