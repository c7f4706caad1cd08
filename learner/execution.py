"""Where and how the updates run: what the learner is told to expect, and what it reports."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class RunBudget:
    """What is known of a run before it starts.

    Attributes:
        updates: how many its step budget pays for.
        env_steps: that budget.
        seconds: its time limit.
        may_stop_early: whether a score can end it before those do.
        cores: the CPU cores that a large compiled update may spread over.
    """

    updates: float = math.inf
    env_steps: float = math.inf
    seconds: float = math.inf
    may_stop_early: bool = False
    cores: int = 1


@dataclass(frozen=True)
class Execution:
    """How the learner makes its updates now.

    Attributes:
        device: `cpu`, or the GPU's name.
        compiled: whether every policy's update runs as one program, from XLA or as a CUDA graph.
        precision: the number format of large matrix products.
        fallbacks: a line for each faster way that could not be taken, with the cause.
    """

    device: str = "cpu"
    compiled: bool = False
    precision: str = "float32"
    fallbacks: tuple[str, ...] = ()

    def __str__(self) -> str:
        products = "" if self.precision == "float32" else f", with large products in {self.precision}"
        return f"{'compiled' if self.compiled else 'eager'} on {self.device}{products}"
