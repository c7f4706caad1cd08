"""When `learner.compile=auto` compiles on a CPU, and how often a compiled update is checked again.

It goes by a model of the update's cost and never by a clock, so that a seeded run repeats. The constants
are fitted to the measurements in docs/speed.md.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from learner.compiling.tape import Step, Tape, flattened
from learner.execution import RunBudget

PRODUCTS = ("mm", "addmm", "bmm", "baddbmm")

# The seconds for one operation, for one multiplication in a matrix product, and for one in a convolution.
_EAGER = (16e-6, 50e-12, 100e-12)
_COMPILED = (2e-6, 36e-12, 130e-12)
_LOADING_SECONDS = 1.0  # To import JAX.
_COMPILING_SECONDS = 8e-3  # For each step of the tape.
_THREAD_WORK = 4e7  # Multiplications in an update that pay for a thread.
_LEAST_GAIN = 1.15
# A run that may stop at any evaluation stays eager until compiling would have paid off this many times.
_PATIENCE = 3
_RECORDING_SECONDS = 200e-6  # For each operation, beside its eager time.
_CHECKING_SHARE = 0.01  # Checks may take this share of the compiled updates' time.


class Cost(NamedTuple):
    """The work in one update.

    Attributes:
        steps: the steps on its tape. The body of a loop counts once.
        operations: the operations that run. The body of a loop counts for each iteration.
        products, convolutions: the multiplications in all matrix products, and in all convolutions.
        largest_product: the multiplications in the largest matrix product.
    """

    steps: int
    operations: int
    products: float
    convolutions: float
    largest_product: float

    def seconds(self, rates: Sequence[float]) -> float:
        return rates[0] * self.operations + rates[1] * self.products + rates[2] * self.convolutions


class Timing(NamedTuple):
    """The eager updates before compiling starts, and then those that are made while it runs."""

    before: int
    during: int


def cost_of(tape: Tape) -> Cost:
    counted = list(flattened(tape.steps))
    return Cost(
        steps=len(counted),
        operations=sum(repeats for _, repeats in counted),
        products=sum(repeats * _in_products(step) for step, repeats in counted),
        convolutions=sum(repeats * _in_convolutions(step) for step, repeats in counted),
        largest_product=max((_in_products(step) for step, _ in counted if step.stem in PRODUCTS), default=0),
    )


def expected_seconds(cost: Cost) -> tuple[float, float, float]:
    """The seconds for an eager update, for a compiled one, and for compiling."""
    return cost.seconds(_EAGER), cost.seconds(_COMPILED), _LOADING_SECONDS + _COMPILING_SECONDS * cost.steps


def timing(cost: Cost, budget: RunBudget) -> Timing | None:
    """When to compile, or None if the run is better off eager."""
    eager, compiled, price = expected_seconds(cost)
    if eager <= _LEAST_GAIN * compiled:
        return None
    break_even = price / (eager - compiled)
    before = _PATIENCE * break_even if budget.may_stop_early else 0
    if min(budget.updates, budget.seconds / eager) < before + 1.5 * break_even:
        return None
    return Timing(math.ceil(before), math.ceil(0.5 * _COMPILING_SECONDS * cost.steps / eager))


def updates_between_checks(cost: Cost) -> int:
    """A check records the update, and makes it eagerly once more."""
    eager, compiled, _ = expected_seconds(cost)
    return math.ceil((_RECORDING_SECONDS * cost.operations + 2 * eager) / (_CHECKING_SHARE * compiled))


def threads(cost: Cost, cores: int) -> int:
    """XLA's threads share out their work as they come free, so a busy core delays none of them for long."""
    return max(min(int((cost.products + cost.convolutions) / _THREAD_WORK), cores), 1)


def _in_products(step: Step) -> float:
    if step.stem in PRODUCTS:
        left, right = step.args[-2:]
        return math.prod(left.shape) * right.shape[-1]
    if step.stem.startswith("mkldnn_rnn_layer"):
        inputs, *weights = step.args[:3]
        passes = 2 if step.stem.endswith("backward") else 1
        return passes * math.prod(inputs.shape[:2]) * sum(math.prod(weight.shape) for weight in weights)
    return 0


def _in_convolutions(step: Step) -> float:
    if step.stem == "convolution" and (output := step.results[0]):
        return math.prod(output.shape) * math.prod(step.args[1].shape[1:])
    if step.stem == "convolution_backward":
        grad, _, weight = step.args[:3]
        return sum(step.args[-1][:2]) * math.prod(grad.shape) * math.prod(weight.shape[1:])
    return 0
