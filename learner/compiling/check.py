"""Compares a program with the eager update, on the same batch, state and random numbers."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from learner.compiling.tape import Tape, written
from learner.compiling.tracer import unvalidated_distributions

Results = dict[str, Tensor]
_State = Mapping[int, Tensor]

# Tolerances, as shares of an eager result's norm, or of the norm of the eager change in state. Rounding
# leaves about 1e-5, and more under Adam, which makes a full step out of a gradient that is only rounding.
_RESULTS = 0.01
_ALL_STATE = 0.05
_ONE_TENSOR = 0.5  # `slack` does not widen this one, or a tensor that never changed would pass.
_ROUNDING = 1e-5
_FLOOR = 1e-6  # An error in each element that is too small to count.
_LAST_DIGITS = 4  # An error of this many times the spacing of the tensor's floats does not count either.
# To see how far rounding alone moves a tensor, the weights are nudged by this share, several times.
_NUDGE = 1e-6
_NUDGES = 3
_NOISE_MARGIN = 5


class _Deviation(NamedTuple):
    """The norms of one tensor's error, of its eager change, and of its eager value."""

    error: float
    change: float
    size: float
    elements: int
    spacing: float


def difference(
    tape: Tape, compiled: Callable[[], Results], eager: Callable[[], Results], slack: float
) -> str | None:
    """Make one update both ways, and undo both. Return the name of what differed, if anything did.

    Args:
        slack: a factor on the tolerances.
    """
    before = _copied(tape)
    found, found_state = _tried(tape, before, compiled)
    expected, expected_state = _tried(tape, before, eager)
    if name := _differing_result(found, expected, slack):
        return name
    deviations = {key: _deviation(before[key], found_state[key], expected_state[key]) for key in before}
    if _agree(deviations, slack):
        return None
    noise = _noise(tape, before, expected_state, eager)
    steady = {
        key: deviation
        for key, deviation in deviations.items()
        if not _is_rounding(deviation, noise[key], slack)
    }
    return None if _agree(steady, slack) else "learnt state"


def _differing_result(found: Results, expected: Results, slack: float) -> str | None:
    for name, values in expected.items():
        allowed = slack * (_RESULTS * _size(values) + 10 * _ROUNDING)
        if not _size(found[name].double() - values.double()) <= allowed:
            return name
    return None


def _deviation(before: Tensor, found: Tensor, expected: Tensor) -> _Deviation:
    now = _finite(expected)
    return _Deviation(
        error=_size(found.double().nan_to_num(torch.inf, 0, 0) - now),
        change=_size(now - _finite(before)),
        size=_size(now),
        elements=now.numel(),
        spacing=torch.finfo(expected.dtype).eps if expected.is_floating_point() else 0.0,
    )


def _agree(deviations: Mapping[int, _Deviation], slack: float) -> bool:
    """Each tensor is judged by itself, and then all more strictly together, weighted by their lengths."""
    squares = elements = 0.0
    for deviation in deviations.values():
        elements += deviation.elements * (deviation.change > 0)
        if (
            deviation.error
            <= _FLOOR * math.sqrt(deviation.elements) + _LAST_DIGITS * deviation.spacing * deviation.size
        ):
            continue
        if deviation.error > _ONE_TENSOR * deviation.change:
            return False
        if deviation.error > _ROUNDING * deviation.size:
            squares += deviation.elements * (deviation.error / deviation.change) ** 2
    return squares <= elements * (slack * _ALL_STATE) ** 2


def _is_rounding(deviation: _Deviation, noise: float, slack: float) -> bool:
    """Whether the tensor's change is largely rounding, as is that of a bias in front of a batch norm."""
    return min(slack * _ALL_STATE, _ONE_TENSOR) * deviation.change < deviation.error <= _NOISE_MARGIN * noise


def _noise(tape: Tape, before: _State, after: _State, eager: Callable[[], Results]) -> dict[int, float]:
    """By storage, how much the eager update's change depends on the last digits of the weights."""
    rng = torch.Generator().manual_seed(0)
    noise = dict.fromkeys(before, 0.0)
    learnt = [tape.state[key] for key in sorted(written(tape.steps) & tape.state.keys())]
    for _ in range(_NUDGES):
        with _undone(tape, before), unvalidated_distributions():
            for values in learnt:
                if values.is_floating_point() and values.numel() > 1:  # A count must stay whole.
                    values.mul_(1 + _NUDGE * torch.randn(values.shape, generator=rng).to(values.device))
            nudged = _copied(tape)
            eager()
            for key, values in tape.state.items():
                change = _finite(values) - _finite(nudged[key])
                noise[key] = max(noise[key], _size(change - (_finite(after[key]) - _finite(before[key]))))
    return noise


def _tried(tape: Tape, before: _State, update: Callable[[], Results]) -> tuple[Results, _State]:
    with _undone(tape, before):
        return {name: values.clone() for name, values in update().items()}, _copied(tape)


@contextmanager
def _undone(tape: Tape, before: _State) -> Iterator[None]:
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


def _finite(values: Tensor) -> Tensor:
    return values.double().nan_to_num(0, 0, 0)


def _size(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values.double()))
