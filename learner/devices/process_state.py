"""Process-wide state that updates depend on. In local mode the process is the user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


class GlobalGenerator:
    """A private, seeded state for torch's global generator, which initialisers and dropout read."""

    def __init__(self, seed: int) -> None:
        self._state = torch.Generator().manual_seed(seed).get_state()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(self._state)
            yield
            self._state = torch.get_rng_state()


@contextmanager
def tuned(threads: int, tf32: bool) -> Iterator[None]:
    """Adam's moments for dead units decay into denormals, on which a CPU is many times slower."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    torch.set_flush_denormal(True)
    try:
        with _gpu_precision("tf32" if tf32 else "ieee"):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


@contextmanager
def _gpu_precision(precision: str) -> Iterator[None]:
    """Products, convolutions and recurrent layers have a switch each. The last two start at TF32."""
    backends: Any = torch.backends
    switches = (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)
    before = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = precision
    try:
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.fp32_precision = value
