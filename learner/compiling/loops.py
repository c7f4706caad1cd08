"""A loop whose body is compiled once, however often it runs."""

from collections.abc import Callable
from contextvars import ContextVar

import torch
from torch import Tensor

Body = Callable[[Tensor], tuple[Tensor, ...]]


def run_plainly(body: Body, items: Tensor) -> tuple[Tensor, ...]:
    results = [body(item) for item in items]
    return tuple(torch.stack(values) for values in zip(*results, strict=True))


RUNNER: ContextVar[Callable[[Body, Tensor], tuple[Tensor, ...]]] = ContextVar("runner", default=run_plainly)


def for_each(body: Body, items: Tensor) -> tuple[Tensor, ...]:
    """Call `body` on each row of `items` in turn, and stack each of its results.

    One iteration may affect the next only by changing tensors in place, as an optimiser's step does.
    """
    return RUNNER.get()(body, items)
