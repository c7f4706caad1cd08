"""What the learner needs from an algorithm."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from learner.batch import Batch
from learner.policy import Policy
from learner.settings import AlgoSettings
from replay_service.data.spec import Spec


class Algorithm:
    """Subclass this, and name the class in `algo.name` as `module:Class`.

    Attributes:
        Settings: the `algo` section, with this algorithm's own keys.
        Policy: the network that acts, built as `Policy(spec, settings)`.
        capturable: `update` changes nothing but tensors, in place, so it can be traced once and compiled.
    """

    Settings: ClassVar[type[AlgoSettings]] = AlgoSettings
    Policy: ClassVar[type[Policy]]
    capturable: ClassVar[bool] = False

    def __init__(self, policy: Any, settings: Any, rng: torch.Generator) -> None:
        """`policy` and `rng` are on the learner's device, where new modules are made too."""
        self.policy = policy
        self.settings = settings
        self.rng = rng

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults for keys outside `algo`, and for those in it that depend on other keys.

        `given` holds the keys that the user has set. Go by their values, as in `given.get("data.path")`, and
        not by their presence: then typing a default value changes nothing.
        """
        return {}

    @classmethod
    def defaults_for_spaces(
        cls, given: Mapping[str, Any], specs: Callable[[], Sequence[Spec]]
    ) -> dict[str, Any]:
        """As `defaults`, for those that follow the spaces. Calling `specs` builds the environment."""
        return {}

    def update(self, batch: Batch) -> tuple[Tensor | None, dict[str, Any]]:
        """Make one update. Return a priority for each sample, and scalar metrics such as `loss`.

        The priorities may be None unless `batch.prioritized`.
        Keep shapes fixed and values on the device (no `.item()`), so that a GPU never waits.
        """
        raise NotImplementedError

    def after_update(self) -> None:
        """Whatever depends on Python's own state, such as a count of updates. It is never compiled."""


def per_sample(loss: Tensor, like: Tensor, method: str) -> Tensor:
    """What a subclass's `method` returned. Another shape would be broadcast against the weights unnoticed."""
    if not isinstance(loss, Tensor) or loss.shape != like.shape:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"{loss!r:.40}"
        raise ValueError(
            f"`{method}` should return a value for each sample, in shape {tuple(like.shape)}, and not {found}"
        )
    return loss
