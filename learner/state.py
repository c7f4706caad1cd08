"""Finds what an algorithm has learnt among its attributes, so that none needs code to save itself."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from apex_plumbing.sections import ConfigError
from learner.algorithm import Algorithm
from learner.optimizer import Adam, Target, set_lr
from replay_service.data.spec import Columns, group

_KEPT = (Tensor, nn.Module, Adam, Target, torch.optim.Optimizer, LRScheduler, torch.Generator, int, float)
_TRAINED = "trained"  # In place of "value", for a tensor that needs gradients and is made in an update.


class State:
    """Make one just after the algorithm. The policy is left out: the agent's file holds it."""

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        # A number that never changed came from the settings, and a resumed run may have others.
        self._first = {name: part for name, part in vars(algorithm).items() if isinstance(part, int | float)}
        self._late: Columns = {}  # Saved parts that the algorithm makes only once it trains.
        self._first_parts = set(self.parts())

    def parts(self) -> dict[str, Any]:
        of_policy = set(map(id, self._algorithm.policy.modules()))
        return {name: part for name, part in _parts("", vars(self._algorithm)) if id(part) not in of_policy}

    def capture(self) -> Columns:
        arrays = dict(self._late)
        for name, part in self.parts().items():
            if isinstance(part, Tensor) and part.requires_grad and name not in self._first_parts:
                arrays[f"{name}/{_TRAINED}"] = part.detach().to("cpu", copy=True).numpy()
            elif not isinstance(part, int | float):
                tensors = tensors_of(part).items()
                arrays |= {f"{name}/{key}": t.detach().to("cpu", copy=True).numpy() for key, t in tensors}
            elif name in vars(self._algorithm) and part != self._first.get(name):
                arrays[name] = np.array(part)
        return arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, values in arrays.items():
            if "/" not in name:
                setattr(self._algorithm, name, values.item())
        parts = self.parts()
        self._late = {}
        for key in sorted(arrays, key=lambda key: (len(key), key)):  # A list's tensors in their order.
            values = arrays[key]
            name, is_part, member = key.partition("/")
            is_tensor = member in ("value", _TRAINED)
            if is_part and name not in parts and not (is_tensor and self._put(name, values, member)):
                self._late[key] = values
        for name, part in parts.items():
            if isinstance(part, nn.Module):
                self._fill_empty_buffers(part, group(arrays, f"{name}/"))
            _load(name, part, arrays)

    @property
    def has_late_parts(self) -> bool:
        return bool(self._late)

    def restore_late_parts(self) -> None:
        """A module or an optimiser that an update has just made takes up what was saved of it."""
        if self._late:
            for name, part in self.parts().items():
                if group(self._late, f"{name}/"):
                    _load(name, part, self._late)
                    self._late = {
                        key: kept for key, kept in self._late.items() if not key.startswith(f"{name}/")
                    }

    def _fill_empty_buffers(self, module: nn.Module, saved: Mapping[str, np.ndarray]) -> None:
        for path, inner in module.named_modules():
            for name, values in group(saved, f"{path}." if path else "").items():
                if getattr(inner, name, False) is None:
                    setattr(inner, name, torch.tensor(values, device=self._algorithm.rng.device))

    def _put(self, name: str, values: np.ndarray, member: str) -> bool:
        """Set a tensor that starts as None, or is not there at all. False if it has no place yet."""
        tensor = torch.tensor(values, device=self._algorithm.rng.device, requires_grad=member == _TRAINED)
        holder: Any = vars(self._algorithm)
        *path, last = name.split(".")
        try:
            for word in path:
                holder = holder[_key(holder, word)]
            if isinstance(holder, list) and int(last) == len(holder):
                holder.append(None)
            holder[_key(holder, last)] = tensor
        except (LookupError, TypeError, ValueError):
            return False
        return True


def _key(holder: Any, word: str) -> Any:
    """Undo the naming in `_parts`."""
    if isinstance(holder, dict):
        return next((key for key in holder if str(key) == word), word)
    return int(word)


def _load(name: str, part: Any, arrays: Mapping[str, np.ndarray]) -> None:
    saved = {key: torch.tensor(values) for key, values in group(arrays, f"{name}/").items()}
    if isinstance(part, torch.optim.Optimizer):  # It has no state before its first step.
        state = {int(index): group(saved, f"{index}/") for index, *_ in (key.split("/") for key in saved)}
        part.load_state_dict(part.state_dict() | {"state": state})
    elif isinstance(part, LRScheduler):  # Older checkpoints have nothing of it.
        for index, rates in enumerate(part.optimizer.param_groups):
            set_lr(rates, float(saved.pop(f"lr.{index}", rates["lr"])))
        vars(part).update({key: number.item() for key, number in saved.items()})
    elif isinstance(part, Tensor) and _TRAINED in saved:
        _copy(name, {"value": saved[_TRAINED]}, tensors_of(part))
    elif isinstance(part, torch.Generator):
        if part.device.type in saved:  # Another kind of device starts a stream of its own.
            part.set_state(saved[part.device.type])
    elif not isinstance(part, int | float):
        _copy(name, saved, tensors_of(part))


def _parts(prefix: str, holder: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in holder.items():
        if isinstance(value, _KEPT):
            yield f"{prefix}{key}", value
        elif isinstance(value, dict | list | tuple):
            yield from _parts(f"{prefix}{key}.", value if isinstance(value, dict) else dict(enumerate(value)))


def tensors_of(part: Any) -> Mapping[str, Tensor]:
    if isinstance(part, Tensor):
        return {"value": part}
    if isinstance(part, torch.Generator):
        return {part.device.type: part.get_state()}
    if isinstance(part, LRScheduler):
        numbers = {key: value for key, value in vars(part).items() if isinstance(value, int | float)}
        numbers |= {
            f"lr.{index}": float(rates["lr"]) for index, rates in enumerate(part.optimizer.param_groups)
        }
        return {key: torch.tensor(np.array(number)) for key, number in numbers.items()}
    if isinstance(part, torch.optim.Optimizer):
        state = part.state_dict()["state"].items()
        return {
            f"{index}/{key}": tensor
            for index, kept in state
            for key, tensor in kept.items()
            if torch.is_tensor(tensor)
        }
    return part.state_dict()


def _copy(name: str, saved: Mapping[str, Tensor], tensors: Mapping[str, Tensor]) -> None:
    if {key: t.shape for key, t in saved.items()} != {key: t.shape for key, t in tensors.items()}:
        raise ConfigError(f"the checkpoint's {name} does not fit the algorithm's; has its code changed?")
    with torch.no_grad():
        for key, tensor in tensors.items():
            tensor.copy_(saved[key])
