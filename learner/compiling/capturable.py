"""Finds on a tape what a CUDA graph cannot hold.

A graph repeats only what the GPU did, so a value from the CPU stays as it was at the capture. Waiting for
the GPU makes a capture fail, with an error that names no cause.
"""

import torch

from learner.compiling.tape import CannotCompile, Place, Step, Tape, flattened, leaves

_COPIES = ("copy", "_to_copy")
_PUTS = ("index_put", "_index_put_impl")
# These read a value from the GPU inside their kernels, where a tape does not see it.
_NORMALS = ("normal.Tensor_Tensor", "normal.float_Tensor")
_FACTORISATIONS = ("_linalg_check_errors", "_linalg_eigh", "_linalg_svd")


def refuse_uncapturable(tape: Tape) -> None:
    gpu = tape.devices[tape.inputs[0].storage]
    on_cpu = {storage for storage, device in enumerate(tape.devices) if device != gpu}
    if tape.constants - on_cpu:
        raise CannotCompile(
            "it makes a tensor from Python's numbers, as torch.tensor(...) does, which a CUDA graph cannot "
            "hold: make it in __init__"
        )
    steps = [step for step, _ in flattened(tape.steps)]
    if on_cpu & tape.state.keys() or any(_needs_the_cpu(step, on_cpu) for step in steps):
        raise CannotCompile(
            "it uses a tensor on the CPU, whose value a CUDA graph would hold fixed: keep it on the GPU"
        )
    for step in steps:
        if step.operation.startswith(_NORMALS):
            raise CannotCompile("Normal.sample() and torch.normal wait for the GPU: use rsample()")
        if step.stem in _PUTS and _has_mask(step) and step.args[2].storage not in on_cpu:
            raise CannotCompile("assigning to x[mask] waits for the GPU: use torch.where")
        if step.stem in _FACTORISATIONS:
            raise CannotCompile(f"{step.stem} waits for the GPU, which a CUDA graph cannot hold")


def _needs_the_cpu(step: Step, on_cpu: set[int]) -> bool:
    """Whether the step computes on the CPU or copies from it. A fixed number, as in `x[0] = 1`, is fine."""
    parts = leaves([step.args, list(step.kwargs.values()), step.results])
    places = [part for part in parts if isinstance(part, Place) and part.storage_size]
    theirs = [place for place in places if place.storage in on_cpu]
    if not theirs or step.stem == "constant":
        return False
    is_copied = step.stem in _COPIES or (step.stem in _PUTS and not _has_mask(step))
    return is_copied or theirs == places or any(place.shape for place in theirs)


def _has_mask(step: Step) -> bool:
    return any(index is not None and index.dtype is torch.bool for index in step.args[1])
