"""The two ways from a tape to a program: XLA on a CPU, and a CUDA graph on a GPU."""

import gc
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from torch import Tensor

from learner.compiling import precision, rule
from learner.compiling.cuda_graph import GraphProgram
from learner.compiling.decision import record_decision
from learner.compiling.tape import CannotCompile, Tape
from learner.compiling.tracer import Update
from learner.execution import RunBudget
from learner.policy import Policy
from replay_service.data.spec import Columns

if TYPE_CHECKING:
    from learner.compiling.xla.acting import ActingProgram

_MOST_STEPS = 10_000  # XLA takes over a minute to compile a tape of this length.


class Program(Protocol):
    def run(self, block: Sequence[Tensor], start: int, stop: int) -> dict[str, Tensor]:
        """Make the updates on rows `start` to `stop` of a block, and return each result, stacked."""


class Compiler(Protocol):
    def timing(self, tape: Tape, budget: RunBudget) -> rule.Timing | None:
        """When to compile, if that pays at all."""

    def gains_from_bfloat16(self, tape: Tape) -> bool: ...

    def updates_between_checks(self, tape: Tape) -> int: ...

    def operations(self) -> Container[str] | None:
        """The names of the operations that it can compile, or None if it takes all."""

    def program(self, tape: Tape, update: Update, block: Sequence[Tensor]) -> Program: ...


@dataclass(frozen=True)
class Xla:
    """`threads` is None for as many of the `cores` as the update can keep busy."""

    threads: int | None
    cores: int
    at_once: bool

    def timing(self, tape: Tape, budget: RunBudget) -> rule.Timing | None:
        return rule.Timing(0, 0) if self.at_once else rule.timing(rule.cost_of(tape), budget)

    def gains_from_bfloat16(self, tape: Tape) -> bool:
        return precision.cpu_has_bfloat16() and rule.cost_of(tape).largest_product >= precision.AUTO_WORK

    def updates_between_checks(self, tape: Tape) -> int:
        return rule.updates_between_checks(rule.cost_of(tape))

    def operations(self) -> Container[str]:
        collects = gc.isenabled()
        gc.disable()  # Imports make much that lives for ever, and scanning it would double their time.
        try:
            from learner.compiling.xla.operations import OPERATIONS
        finally:
            if collects:
                gc.enable()
        return OPERATIONS

    def program(self, tape: Tape, update: Update, block: Sequence[Tensor]) -> Program:
        from learner.compiling.xla.program import XlaProgram

        cost = rule.cost_of(tape)
        if cost.steps > _MOST_STEPS:
            raise CannotCompile(f"it has {cost.steps:,} operations, and the limit is {_MOST_STEPS:,}")
        return XlaProgram(tape, len(block[0]), self.threads or rule.threads(cost, self.cores))


def compile_acting(
    policy: Policy, inputs: Columns, state: np.ndarray, step_envs: Any, most_steps: int
) -> "ActingProgram":
    """One program for a policy's decisions on batches like this one, and the steps of JAX environments."""
    from learner.compiling.xla.acting import ActingProgram

    return ActingProgram(record_decision(policy, inputs, state), list(inputs), step_envs, most_steps)


class CudaGraphs:
    def timing(self, tape: Tape, budget: RunBudget) -> rule.Timing:
        """A capture costs about one update. It waits until libraries have chosen their kernels."""
        return rule.Timing(1, 0)

    def gains_from_bfloat16(self, tape: Tape) -> bool:
        return False  # It has never been measured on a GPU.

    def updates_between_checks(self, tape: Tape) -> int:
        """On a GPU the arithmetic may take next to no time."""
        return rule.updates_between_checks(rule.cost_of(tape)._replace(products=0, convolutions=0))

    def operations(self) -> None:
        return None

    def program(self, tape: Tape, update: Update, block: Sequence[Tensor]) -> Program:
        return GraphProgram(tape, update, [values[0] for values in block])
