"""Finds an algorithm by its name. Nothing else outside `algorithms` knows the built-in ones."""

from typing import NamedTuple

from apex_plumbing.objects import import_named, named
from apex_plumbing.sections import ConfigError
from learner.algorithm import Algorithm
from learner.networks.q_values import MAX_ACTIONS
from replay_service.data.spec import Spec

BUILT_IN = {
    "dqn": "learner.algorithms.dqn:DQN",
    "mdqn": "learner.algorithms.mdqn:MDQN",
    "ppo": "learner.algorithms.ppo:PPO",
    "r2d2": "learner.algorithms.r2d2:R2D2",
    "sac": "learner.algorithms.sac:SAC",
    "xqc": "learner.algorithms.xqc:XQC",
}


class Defaults(NamedTuple):
    """What `algo.name=auto` chooses between, for one kind of action.

    Attributes:
        usual: the one that learns most in a second.
        classic: the one that it grew from.
    """

    usual: str
    classic: str


_BOX_ACTIONS = Defaults("xqc", "sac")
_DISCRETE_ACTIONS = Defaults("mdqn", "dqn")
ANY_ACTIONS = Defaults("ppo", "ppo")


def find_algorithm(name: object) -> type[Algorithm]:
    name = named(name)
    if not isinstance(name, str) or (name not in BUILT_IN and ":" not in name):
        raise ConfigError(f"algo.name: should be {', '.join(BUILT_IN)} or module:Class, not {name!r}")
    found = import_named(BUILT_IN.get(name, name), "algo.name")
    if not (isinstance(found, type) and issubclass(found, Algorithm) and hasattr(found, "Policy")):
        raise ConfigError(f"algo.name: {name} should be a subclass of apex.Algorithm that sets Policy")
    return found


def default_algorithms(spec: Spec) -> Defaults:
    """The built-in algorithms that suit these spaces."""
    if spec.action.kind == "box":
        return _BOX_ACTIONS
    needs_a_critic = any(leaf.privileged for leaf in spec.observation)
    return ANY_ACTIONS if needs_a_critic or sum(spec.factors) > MAX_ACTIONS else _DISCRETE_ACTIONS
