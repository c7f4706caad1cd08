"""Serves environments that give and take torch tensors. It uses torch only if they have imported it."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gymnasium.wrappers import PassiveEnvChecker

from actors.envs.reading.methods import layers


def tensor_maker(obs: Any) -> Callable[[Any], Any] | None:
    """If an observation holds a tensor: a function that turns actions into tensors on its device."""
    if isinstance(obs, Mapping | tuple):
        parts = obs.values() if isinstance(obs, Mapping) else obs
        return next(filter(None, map(tensor_maker, parts)), None)
    torch = sys.modules.get("torch")
    return partial(_as_tensors, device=obs.device) if torch and torch.is_tensor(obs) else None


def skip_checker(env: Any) -> bool:
    """Bypass Gymnasium's checker, which fails on tensors with gradients. Return whether one was active."""
    found = [layer for layer in layers(env) if isinstance(layer, PassiveEnvChecker)]
    active = [checker for checker in found if "step" not in vars(checker)]
    for checker in active:
        vars(checker).update(reset=checker.env.reset, step=checker.env.step)
    return bool(active)


def _as_tensors(actions: Any, device: Any) -> Any:
    if isinstance(actions, Mapping):
        return {key: _as_tensors(part, device) for key, part in actions.items()}
    if isinstance(actions, tuple):
        return tuple(_as_tensors(part, device) for part in actions)
    return sys.modules["torch"].tensor(actions, device=device)
