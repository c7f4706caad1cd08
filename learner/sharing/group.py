"""The learners of a run, and what they exchange through torch.distributed."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from apex_plumbing.links import Lost
from apex_plumbing.sections import ConfigError
from learner.sharing.nccl import nccl_on
from learner.torch_private import gloo_on

Value = TypeVar("Value")

# The driver's deadlines end a stuck group. This one is far longer, since it runs on while a job is paused.
TIMEOUT = timedelta(hours=24)
_SMALL_BYTES = 2**16  # Arrays below this travel inside the pickle, and not in a message each.


class MeetingPlace(Protocol):
    """Where the learners of one group tell each other their addresses."""

    def own_address(self) -> str: ...

    def store(self) -> Any:
        """A `torch.distributed.Store` that all of them share."""

    def leave(self) -> None:
        """Remove this learner's entries from the store, now that all learners have connected."""


class Membership(NamedTuple):
    """One learner's place in a group. Rank 0 leads it."""

    rank: int
    size: int
    place: MeetingPlace


class Group:
    """A group of one, which has nothing to exchange.

    In a larger one, every learner must call the same methods in the same order.
    """

    rank = 0
    size = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """Only the leader calls `make`. All get its result."""
        return make()

    def average(self, values: Tensor) -> Tensor:
        """The mean of the learners' `values`. Gradients pass through it."""
        return values

    def average_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        return gradients

    def gathered(self, values: Tensor) -> list[Tensor]:
        """Each learner's `values`, by rank."""
        return [values]


class ConnectedGroup(Group):
    """Arrays go through gloo. So do tensors, unless each learner has a GPU: then they go through NCCL.

    Raises:
        Lost: from any method, once another learner has gone. The group is then of no further use.
    """

    def __init__(self, membership: Membership, device: torch.device) -> None:
        self.rank, self.size, place = membership
        store = place.store()
        with _as_loss():
            self._arrays = gloo_on(place.own_address(), store, self.rank, self.size, TIMEOUT)
        self._tensors = self._arrays
        have_gpus = sum(map(int, self.gathered(torch.tensor([int(device.type == "cuda")]))))
        if 0 < have_gpus < self.size:
            raise ConfigError(
                f"learner.count={self.size}, but only {have_gpus} of the learners can use a GPU; "
                "lower it, or set learner.device=cpu"
            )
        if have_gpus:
            self._tensors = nccl_on(place.own_address(), store, self.rank, self.size, TIMEOUT)
            self.average(torch.zeros(1, device=device)).item()  # NCCL connects at its first exchange.
        # NCCL polls the store for as long as it lives, and torch does not keep a Python store alive.
        self._store = store
        place.leave()

    def from_leader(self, make: Callable[[], Value]) -> Value:
        """Large arrays are broadcast from their own memory, without a copy into the pickle."""
        if not self.leads:
            count = self._broadcast(np.empty(1, np.int64))
            sizes = self._broadcast(np.empty(count, np.int64))
            text, *arrays = (self._broadcast(np.empty(size, np.uint8)) for size in sizes)
            received: Value = pickle.loads(text.data, buffers=arrays)
            return received
        value = make()
        messages = _pickled(value)
        self._broadcast(np.array([len(messages)], np.int64))
        self._broadcast(np.array([len(message) for message in messages], np.int64))
        for message in messages:
            self._broadcast(message)
        return value

    def average(self, values: Tensor) -> Tensor:
        averaged: Tensor = _Average.apply(values, self)  # type: ignore[no-untyped-call]
        return averaged

    def average_gradients(self, gradients: Sequence[Tensor]) -> Sequence[Tensor]:
        """Average all gradients in one message."""
        flat = self.average_in_place(torch.cat([gradient.flatten() for gradient in gradients]))
        pieces = flat.split([gradient.numel() for gradient in gradients])
        return [piece.view(gradient.shape) for piece, gradient in zip(pieces, gradients, strict=True)]

    def average_in_place(self, values: Tensor) -> Tensor:
        with _as_loss():
            self._tensors.allreduce([values]).wait()
        return values.div_(self.size)

    def gathered(self, values: Tensor) -> list[Tensor]:
        own = values.detach().contiguous()
        everyone = [torch.empty_like(own) for _ in range(self.size)]
        with _as_loss():
            self._tensors.allgather([everyone], [own]).wait()
        return everyone

    def _broadcast(self, values: np.ndarray) -> np.ndarray:
        with _as_loss():
            self._arrays.broadcast(torch.from_numpy(values), 0).wait()
        return values


class _Average(torch.autograd.Function):
    """Every learner's loss depends on each one's values, so the gradients are averaged too."""

    @staticmethod
    def forward(context: Any, values: Tensor, group: ConnectedGroup) -> Tensor:
        context.group = group
        return group.average_in_place(values.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.group.average(gradient), None


def _pickled(value: Any) -> list[np.ndarray]:
    """The pickle, and then the large arrays that it leaves out, all as bytes."""
    large: list[np.ndarray] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        if memory.nbytes < _SMALL_BYTES or memory.readonly:  # A tensor cannot be read-only.
            return True
        large.append(np.frombuffer(memory, np.uint8))
        return False

    text = bytearray(pickle.dumps(value, protocol=5, buffer_callback=stays_inside))
    return [np.frombuffer(text, np.uint8), *large]


@contextmanager
def _as_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        first_line = str(error).strip().partition("\n")[0].rpartition("] ")[2]
        raise Lost(f"it lost touch with another learner ({first_line:.100})") from error
