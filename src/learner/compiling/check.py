"""Holds a program against the eager update, on the same batch, state and random numbers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from learner.compiling.tape import Tape

Results = dict[str, Tensor]

# Each is a share of the eager value's size, or for state of its change. Rounding leaves about 1e-5, and
# more under Adam, which makes a full step out of a gradient that is nothing but rounding.
_RESULTS = 0.01
_STATE = 0.05
_ROUNDING = 1e-5


def compared(
    tape: Tape, compiled: Callable[[], Results], eager: Callable[[], Results], slack: float
) -> tuple[Results, str | None]:
    """Make one update both ways, and keep the eager one. Return its results, and what differed, if any.

    Args:
        slack: a factor on the tolerances, for low precision.
    """
    before = _copied(tape)
    with _undone(tape, before):
        found = {name: values.clone() for name, values in compiled().items()}
        found_state = _copied(tape)
    expected = eager()
    for name, values in expected.items():
        allowed = slack * (_RESULTS * _size(values) + 10 * _ROUNDING)
        if not _size(found[name].double() - values.double()) <= allowed:
            return expected, name
    return expected, None if _agree(before, found_state, tape.state, slack) else "learnt state"


def _agree(
    before: Mapping[int, Tensor], found: Mapping[int, Tensor], expected: Mapping[int, Tensor], slack: float
) -> bool:
    """Tensors are judged together, each in the units of its own change, and weighted by its length."""
    squares = elements = 0.0
    for storage, values in expected.items():
        now = values.double().nan_to_num(0, 0, 0)
        then = before[storage].double().nan_to_num(0, 0, 0)
        error = _size(found[storage].double().nan_to_num(torch.inf, 0, 0) - now)
        change = _size(now - then)
        if error > _ROUNDING * _size(now):
            if error > 10 * change:  # More than a sign that rounding has flipped.
                return False
            squares += values.numel() * (error / change) ** 2
        elements += values.numel() * (change > 0)
    return squares <= elements * (slack * _STATE) ** 2


@contextmanager
def _undone(tape: Tape, before: Mapping[int, Tensor]) -> Iterator[None]:
    generators = [(generator, generator.get_state()) for generator in tape.generators]
    gpus = {values.device for values in tape.state.values() if values.is_cuda}
    try:
        with torch.random.fork_rng(devices=gpus):
            yield
    finally:
        for storage, values in before.items():
            tape.state[storage].copy_(values)
        for generator, state in generators:
            generator.set_state(state)


def _copied(tape: Tape) -> dict[int, Tensor]:
    return {storage: values.clone() for storage, values in tape.state.items()}


def _size(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values.double()))
