"""Chooses the learner's device, and the fastest ways that its settings allow there."""

import warnings
from typing import NamedTuple

import torch

from apex_plumbing.sections import ConfigError
from learner.compiling.compilers import Compiler, CudaGraphs, Xla
from learner.compiling.precision import cpu_has_bfloat16
from learner.devices.transfer import CheckedTransfer, PinnedTransfer, Transfer
from learner.settings import LearnerSettings


class Hardware(NamedTuple):
    """`name` is `cpu`, or the GPU's. Without a `compiler`, updates stay eager."""

    device: torch.device
    name: str
    transfer: Transfer
    compiler: Compiler | None
    fallbacks: tuple[str, ...] = ()


def choose_hardware(options: LearnerSettings, cores: int, gpu_reserved: bool) -> Hardware:
    """Ray counts, and reserves, any maker's GPU, whether or not torch can use it."""
    if options.device == "cpu":
        return _cpu(options, cores, ())
    problem, was_expected = _gpu_problem()
    if problem is None:
        return _gpu(options)
    if was_expected or gpu_reserved:
        problem += _older_build()
    if options.device == "cuda":
        raise ConfigError(f"learner.device=cuda, but {problem}; use auto or cpu")
    line = f"the learner runs on the CPU, since {problem}"
    return _cpu(options, cores, (line,) if gpu_reserved or was_expected else ())


def _gpu_problem() -> tuple[str | None, bool]:
    """Why torch cannot use a GPU, and whether it saw signs of one."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA, and cannot use the GPU", False
    with warnings.catch_warnings(record=True) as said:  # That is how torch reports an old driver.
        warnings.simplefilter("always")
        is_available = torch.cuda.is_available()
    if not is_available:
        causes = "".join(f" ({str(warning.message).strip().splitlines()[0]:.300})" for warning in said[:1])
        return f"torch finds no GPU that it can use{causes}", bool(said)
    try:
        torch.ones(1, device="cuda").add(1).item()  # A card can be too old for this build's kernels.
    except RuntimeError as error:
        return f"torch cannot use the GPU ({str(error).strip().splitlines()[0]:.300})", True
    return None, True


def _older_build() -> str:
    """torch's default build has dropped old cards and drivers, and its own errors name no way out."""
    cuda = torch.version.cuda
    if cuda is None or tuple(map(int, cuda.split(".")[:2])) <= (12, 6):
        return ""
    return "; a card older than Turing, or an older driver, needs torch's cu126 build (see docs/gpu.md)"


def _cpu(options: LearnerSettings, cores: int, fallbacks: tuple[str, ...]) -> Hardware:
    if options.precision == "bfloat16" and not cpu_has_bfloat16():
        fallbacks += ("learner.precision=bfloat16 is emulated, and so slow, since this CPU lacks it",)
    threads = None if options.threads == "auto" else options.threads
    compiler = Xla(threads, cores, at_once=options.compile is True) if options.compile else None
    device = torch.device("cpu")
    return Hardware(device, "cpu", Transfer(device), compiler, fallbacks)


def _gpu(options: LearnerSettings) -> Hardware:
    device = torch.device("cuda")
    transfer = CheckedTransfer(device, PinnedTransfer) if options.pinned else Transfer(device)
    return Hardware(device, torch.cuda.get_device_name(), transfer, CudaGraphs() if options.compile else None)
