"""What the learner needs from an algorithm."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from learner.batch import Batch
from learner.policy import Policy
from learner.settings import AlgoSettings
from replay_service.settings import ConfigError, import_named

BUILT_IN = {
    "dqn": "learner.algorithms.dqn:DQN",
    "ppo": "learner.algorithms.ppo:PPO",
    "r2d2": "learner.algorithms.r2d2:R2D2",
    "sac": "learner.algorithms.sac:SAC",
}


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
        self.policy, self.settings, self.rng = policy, settings, rng

    @classmethod
    def defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults for keys outside `algo`, which may depend on the keys that the user has `given`."""
        return {}

    def update(self, batch: Batch) -> tuple[Tensor | None, dict[str, Any]]:
        """Make one update. Return a priority for each sample, and scalar metrics such as `loss`.

        The priorities may be None unless `batch.prioritized`.
        Keep shapes fixed and values on the device (no `.item()`), so that a GPU never waits.
        """
        raise NotImplementedError

    def after_update(self) -> None:
        """Whatever depends on Python's own state, such as a count of updates. It is never compiled."""


def find_algorithm(name: object) -> type[Algorithm]:
    if not isinstance(name, str) or (name not in BUILT_IN and ":" not in name):
        raise ConfigError(f"algo.name: should be {', '.join(BUILT_IN)} or module:Class, not {name!r}")
    found = import_named(BUILT_IN.get(name, name), "algo.name")
    if not (isinstance(found, type) and issubclass(found, Algorithm) and hasattr(found, "Policy")):
        raise ConfigError(f"algo.name: {name} should be a subclass of apex.Algorithm that sets Policy")
    return found
