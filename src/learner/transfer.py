"""Moves arrays to the learner's device, and priorities back."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor


class Transfer:
    """`lag` is how many more blocks are fetched before a block's priorities are read."""

    lag = 0

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def to_device(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def to_host(self, values: Tensor) -> Callable[[], np.ndarray]:
        """Start a copy, and return the function that waits for it."""
        return values.cpu().numpy


class PinnedTransfer(Transfer):
    """Copies a block on a stream of its own while the GPU still trains on the one before.

    Reading that one's priorities would wait for it, so they are read a block later. Two blocks are then
    in pinned memory at a time, and torch's allocator reuses a buffer only once its copy is done.
    """

    lag = 1

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._stream = torch.Stream(device)

    def to_device(self, values: np.ndarray) -> Tensor:
        pinned, training = torch.from_numpy(values).pin_memory(), torch.accelerator.current_stream()
        with self._stream:
            moved = pinned.to(self.device, non_blocking=True)
        training.wait_stream(self._stream)
        moved.record_stream(training)
        return moved

    def to_host(self, values: Tensor) -> Callable[[], np.ndarray]:
        copy = values.to("cpu", non_blocking=True)
        done = torch.accelerator.current_stream().record_event()

        def read() -> np.ndarray:
            done.synchronize()
            return copy.numpy()

        return read
