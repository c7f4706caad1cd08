"""Gives a new algorithm the networks of another run, with fresh optimisers and counters."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from apex_plumbing.process_lock import process_lock
from learner.algorithm import Algorithm
from learner.optimizer import Target
from learner.policy import reward_scale_of
from learner.settings import AlgoSettings
from learner.state import State, copy_into
from learner.trainer import TrainingState
from replay_service.data.spec import Columns, Spec, group
from replay_service.messages import Weights


class Started(NamedTuple):
    """A policy's first state, and the names of its algorithm's networks and tensors beside the policy."""

    state: TrainingState
    taken: list[str]
    fresh: list[str]


def start_from(
    kind: type[Algorithm], spec: Spec, settings: AlgoSettings, agent: Columns, others: Columns, seed: int
) -> Started:
    """`agent` must fit the policy. Of `others`, a saved `State`, whatever fits by name and shape is taken."""
    settings = settings.at_start()
    with process_lock(), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        policy = kind.Policy(spec, settings)
        state = State(kind(policy, settings, torch.Generator().manual_seed(seed)))
    parts = state.parts()
    modules = {name: part for name, part in parts.items() if isinstance(part, nn.Module)}
    originals = _originals(modules, policy)
    of_policy = set(map(id, policy.parameters()))
    taken: list[str] = []
    fresh: list[str] = []
    for name, part in parts.items():
        if isinstance(part, nn.Module | Tensor) and name not in originals and id(part) not in of_policy:
            saved = {key: torch.tensor(values) for key, values in group(others, f"{name}/").items()}
            (taken if copy_into(part, saved) else fresh).append(name)
    policy.load(Weights(0, agent))  # This comes last, since another part may share its layers.
    policy.preprocess.inherit()
    if reward_scale := reward_scale_of(policy):
        reward_scale.inherit()
    for name, original in originals.items():
        modules[name].load_state_dict(original.state_dict())
    for part in parts.values():
        if isinstance(part, Target):
            part.follow()
    generators = tuple(f"{name}/" for name, part in parts.items() if isinstance(part, torch.Generator))
    arrays = {key: values for key, values in state.capture().items() if not key.startswith(generators)}
    return Started(TrainingState(policy.weights(0), arrays), taken, fresh)


def _originals(modules: Mapping[str, nn.Module], policy: nn.Module) -> dict[str, nn.Module]:
    """A module that starts as a copy of another one is a target network, made without `apex.Target`."""
    found = {}
    earlier = list(policy.modules())
    for name, module in modules.items():
        for other in earlier:
            if _is_copy(module, other):
                found[name] = other
                break
        else:
            earlier += module.modules()
    return found


def _is_copy(module: nn.Module, other: nn.Module) -> bool:
    mine = module.state_dict()
    theirs = other.state_dict()
    return (
        mine.keys() == theirs.keys()
        and all(torch.equal(mine[key], theirs[key]) for key in mine)
        and any(tensor.unique().numel() > 1 for tensor in mine.values())  # Constants are equal by chance.
    )
