"""The config sections that learning owns."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
from pydantic import Field

from replay_service.settings import Fraction, NStep, Section, or_auto, positive, whole
from replay_service.window import Window

CUDA_ONLY = ("pinned", "cuda_graph", "tf32")

Switch = Annotated[bool | Literal["auto"], or_auto("true or false")]
Width = Annotated[int, whole(2**16)]
Layers = Annotated[tuple[Width, ...], Field(max_length=1000)]
Steps = Annotated[int, whole(100_000)]
Positive = Annotated[float, positive(1e12)]
_Blocks = Annotated[Annotated[int, whole(10_000)] | Literal["auto"], or_auto("from 1 to 10,000")]
_Threads = Annotated[Annotated[int, whole(1024)] | Literal["auto"], or_auto("from 1 to 1,024")]


class LearnerSettings(Section):
    """The `learner` section."""

    batch_size: Annotated[int, whole(2**22)] = 128
    device: Literal["auto", "cpu", "cuda"] = "auto"
    prefetch: _Blocks = "auto"
    threads: _Threads = "auto"
    compile: Switch = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    pinned: Switch = "auto"
    cuda_graph: Switch = "auto"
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
    lr: Annotated[float, positive(1e30)] = 1e-3
    lr_schedule: Literal["constant", "linear"] = "constant"
    n_step: NStep = 3
    reward_clip: Positive | None = None
    hidden: Layers = (128, 128)
    layer_norm: bool = True
    max_grad_norm: Positive | None = None
    encoder: str | None = None
    scale_obs: bool = True
    normalize_obs: Switch = "auto"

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
