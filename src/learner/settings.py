"""The config sections that learning owns."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from replay_service.settings import Fraction, NStep, Section, Size, or_auto
from replay_service.window import Window

CUDA_ONLY = ("pinned", "cuda_graph", "tf32")


class LearnerSettings(Section):
    """The `learner` section."""

    batch_size: PositiveInt = 128
    device: Literal["auto", "cpu", "cuda"] = "auto"
    prefetch: Size = "auto"
    threads: Size = "auto"
    pinned: bool = False
    cuda_graph: bool = False
    tf32: bool = False


@dataclass(frozen=True)
class OnPolicy:
    """Asks for each step once, oldest first, instead of replay.

    Attributes:
        rollout: consecutive steps that an environment takes with one version of the weights.
        max_lag: the most updates between an action and training on it. Older steps are dropped.
    """

    rollout: int
    max_lag: int


class AlgoSettings(Section):
    """The `algo` section. An algorithm extends it with its own keys, and says what it needs."""

    # The keys that what has been learnt depends on, and which `apex resume` therefore cannot change.
    fixed: ClassVar[tuple[str, ...]] = (
        "name",
        "hidden",
        "layer_norm",
        "encoder",
        "scale_obs",
        "normalize_obs",
    )

    name: str = "auto"
    gamma: Fraction = 0.99
    lr: PositiveFloat = 1e-3
    lr_schedule: Literal["constant", "linear"] = "constant"
    n_step: NStep = 3
    reward_clip: PositiveFloat | None = None
    hidden: tuple[PositiveInt, ...] = (128, 128)
    layer_norm: bool = True
    max_grad_norm: PositiveFloat | None = None
    encoder: str | None = None
    scale_obs: bool = True
    normalize_obs: Annotated[bool | Literal["auto"], or_auto("true or false")] = "auto"

    def window(self) -> Window:
        """What one sample holds."""
        return Window(self.gamma, self.n_step)

    def on_policy(self) -> OnPolicy | None:
        """None trains from replay."""
        return None

    def draws(self) -> tuple[int, ...]:
        """The equal parts of a prioritized batch: drawn by priority (1), evenly (0), or against it (-1)."""
        return (1,)

    def importance_exponent(self, beta: float) -> float:
        """The exponent of the importance weights, given `replay.beta`."""
        return beta

    def epsilons(self, count: int, warming_up: bool) -> np.ndarray:
        """The chance of a random action in each of all the workers' `count` environments."""
        return np.full(count, float(warming_up))

    def unused(self, prioritized: bool) -> dict[str, str]:
        """The keys that cannot apply under these settings, each with the key that rules it out."""
        return {}
