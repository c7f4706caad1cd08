"""Moves arrays to the learner's device, and priorities back."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

_CHECKED_COPIES = 64  # Those of the first few blocks.


class Transfer:
    """Plain copies.

    Attributes:
        lag: how many more blocks are fetched before a block's priorities are read.
        fallbacks: a line for a faster way that had to be given up.
    """

    lag = 0

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.fallbacks: list[str] = []

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        """Memory for a block that will be moved."""
        return np.empty(shape, dtype)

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

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return torch.empty(shape, dtype=torch.from_numpy(np.empty(0, dtype)).dtype, pin_memory=True).numpy()

    def to_device(self, values: np.ndarray) -> Tensor:
        pinned = _owner(values).pin_memory()
        training = torch.accelerator.current_stream()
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


def _owner(values: np.ndarray) -> Tensor:
    """The tensor that `allocate` made, if it did. Only through that one does the allocator see a copy."""
    base: Any = values
    while isinstance(base, np.ndarray):
        base = base.base
    is_whole = isinstance(base, Tensor) and base.numel() == values.size and values.flags.c_contiguous
    return base.view(values.shape) if is_whole else torch.from_numpy(values)


class CheckedTransfer(Transfer):
    """Takes a faster way, and holds its first copies against plain ones. If it fails, plain ones go on."""

    def __init__(self, device: torch.device, faster: Callable[[torch.device], Transfer]) -> None:
        super().__init__(device)
        self._plain = self._chosen = Transfer(device)
        self._unchecked = _CHECKED_COPIES
        try:
            self._chosen = faster(device)
        except RuntimeError as error:
            self._give_up(error)
        self.lag = self._chosen.lag

    def allocate(self, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        return self._either(lambda transfer: transfer.allocate(shape, dtype))

    def to_device(self, values: np.ndarray) -> Tensor:
        moved = self._either(lambda transfer: transfer.to_device(values))
        if self._unchecked and self._chosen is not self._plain:
            self._unchecked -= 1
            if moved.cpu().numpy().tobytes() != values.tobytes():
                self._give_up("a copy arrived changed")
                return self._plain.to_device(values)
        return moved

    def to_host(self, values: Tensor) -> Callable[[], np.ndarray]:
        return self._either(lambda transfer: transfer.to_host(values))

    def _either(self, work: Callable[[Transfer], Any]) -> Any:
        if self._chosen is not self._plain:
            try:
                return work(self._chosen)
            except RuntimeError as error:
                self._give_up(error)
        return work(self._plain)

    def _give_up(self, cause: object) -> None:
        self._chosen = self._plain
        first_line = str(cause).strip().partition("\n")[0]
        self.fallbacks.append(f"blocks are copied without pinned memory, since {first_line:.300}")
