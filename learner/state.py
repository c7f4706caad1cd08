"""Finds what an algorithm has learnt among its attributes, so that none needs code to save itself."""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler

from apex_plumbing.sections import ConfigError
from learner import python_values
from learner.algorithm import Algorithm
from learner.networks.older_weights import completed
from learner.optimizer import Adam, Target, set_lr
from learner.python_values import ABSENT, UNSAVED, attributes_of
from replay_service.data.spec import Columns, group

_PARTS = (Tensor, nn.Module, Adam, Target, torch.optim.Optimizer, LRScheduler, torch.Generator)
_TRAINED = "trained"  # In place of "value", for a tensor that needs gradients and is made in an update.
_PYTHON = "/python"  # After an attribute's name, for the Python values in it.


class State:
    """Make one just after the algorithm. The policy is left out, since the agent's file holds it.

    A *part* is a tensor, module, optimiser or the like, and is saved as arrays under its path. What else an
    attribute holds is saved through `python_values`, if it has changed.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._algorithm = algorithm
        self._first_values = self._values()
        self._first_parts = set(self.parts())
        self._pending: Columns = {}  # What was saved of things that the algorithm makes only once it trains.

    def parts(self) -> dict[str, Any]:
        of_policy = set(map(id, self._algorithm.policy.modules()))
        direct = self._direct_parts()
        known = of_policy | set(map(id, direct.values()))
        every = _parts("", vars(self._algorithm), {id(self._algorithm)})
        indirect = {name: part for name, part in every if id(part) not in known}
        return {name: part for name, part in direct.items() if id(part) not in of_policy} | indirect

    def capture(self) -> Columns:
        arrays = {}
        for name, part in self.parts().items():
            if isinstance(part, Tensor) and part.requires_grad and name not in self._first_parts:
                arrays[f"{name}/{_TRAINED}"] = part.detach().to("cpu", copy=True).numpy()
            else:
                tensors = tensors_of(part).items()
                arrays |= {f"{name}/{key}": t.detach().to("cpu", copy=True).numpy() for key, t in tensors}
        for name, tree in self._values().items():
            changed = python_values.changes(tree, self._first_values.get(name, ABSENT))
            if isinstance(changed, int | float):
                arrays[name] = np.array(changed)
            elif changed != UNSAVED:
                arrays[name + _PYTHON] = python_values.to_bytes(changed)
        return self._pending | arrays

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._pending = {}
        of_parts = {}
        for key, values in arrays.items():
            if "/" not in key:
                setattr(self._algorithm, key, values.item())
            elif not key.endswith(_PYTHON):
                of_parts[key] = values
            elif not self._restore_values(key, values):
                self._pending[key] = values
        parts = self.parts()
        for key in sorted(of_parts, key=lambda key: (len(key), key)):  # A list's tensors in their order.
            name, _, member = key.partition("/")
            is_tensor = member in ("value", _TRAINED)
            if name not in parts and not (is_tensor and self._put(name, arrays[key], member)):
                self._pending[key] = arrays[key]
        direct = self._direct_parts()
        for name, part in parts.items():
            saved = group(of_parts, f"{name}/")
            if isinstance(part, nn.Module):
                self._fill_empty_buffers(part, saved)
            if saved or name in direct:  # Checkpoints of 0.2.0 and before hold only the direct parts.
                _load(name, part, of_parts)

    @property
    def has_late_parts(self) -> bool:
        """Whether something that was saved still waits for an update to make its place."""
        return bool(self._pending)

    def restore_late_parts(self) -> None:
        """Give the modules, optimisers and objects that an update has just made what was saved of them."""
        if not self._pending:
            return
        for key in [key for key in self._pending if key.endswith(_PYTHON)]:
            if self._restore_values(key, self._pending[key]):
                del self._pending[key]
        for name, part in self.parts().items():
            if saved := {key: kept for key, kept in self._pending.items() if key.startswith(f"{name}/")}:
                _load(name, part, saved)
                self._pending = {key: kept for key, kept in self._pending.items() if key not in saved}

    def _direct_parts(self) -> dict[str, Any]:
        """The parts that are attributes, or lie in lists, tuples and dicts."""
        return dict(_parts("", vars(self._algorithm), None))

    def _values(self) -> dict[str, Any]:
        visited = {id(self._algorithm)}
        return {name: python_values.describe(value, visited) for name, value in vars(self._algorithm).items()}

    def _restore_values(self, key: str, stored: np.ndarray) -> bool:
        """Return False if the attribute is an object that the algorithm has yet to make."""
        name = key.removesuffix(_PYTHON)
        tree = python_values.from_bytes(stored)
        present = vars(self._algorithm).get(name, ABSENT)
        if python_values.needs_its_class(tree, present):
            return False
        if (value := python_values.restored(tree, present, name, self._algorithm.rng.device)) is not ABSENT:
            setattr(self._algorithm, name, value)
        return True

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
                if attributes_of(holder) is not None:
                    holder = vars(holder)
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
    is_trained = isinstance(part, Tensor) and _TRAINED in saved
    if isinstance(part, torch.optim.Optimizer):  # It has no state before its first step.
        state = {int(index): group(saved, f"{index}/") for index, *_ in (key.split("/") for key in saved)}
        part.load_state_dict(part.state_dict() | {"state": state})
    elif isinstance(part, LRScheduler):  # Older checkpoints have nothing of it.
        for index, rates in enumerate(part.optimizer.param_groups):
            set_lr(rates, float(saved.pop(f"lr.{index}", rates["lr"])))
        vars(part).update({key: number.item() for key, number in saved.items()})
    elif isinstance(part, torch.Generator):
        if part.device.type in saved:  # Another kind of device starts a stream of its own.
            part.set_state(saved[part.device.type])
    elif not copy_into(part, {"value": saved[_TRAINED]} if is_trained else saved):
        raise ConfigError(f"the checkpoint's {name} does not fit the algorithm's; has its code changed?")


def _parts(
    prefix: str, holder: Mapping[Any, Any], visited: set[int] | None, in_deque: bool = False
) -> Iterator[tuple[str, Any]]:
    """Each part under its path. Plain objects and deques are entered only with a set of those `visited`."""
    if prefix.count(".") > python_values.DEEPEST or python_values.holds_only_scalars(holder.values()):
        return
    for key, value in list(holder.items()):
        path = f"{prefix}{key}"
        if isinstance(value, _PARTS):
            if not (in_deque and isinstance(value, Tensor)):  # Those come and go, so they count as values.
                yield path, value
        elif isinstance(value, dict):
            yield from _parts(f"{path}.", value, visited, in_deque)
        elif isinstance(value, list | tuple) or (isinstance(value, deque) and visited):
            if not python_values.holds_only_scalars(value):
                is_deque = in_deque or isinstance(value, deque)
                yield from _parts(f"{path}.", dict(enumerate(value)), visited, is_deque)
        elif visited and id(value) not in visited and (attributes := attributes_of(value)):
            visited.add(id(value))
            yield from _parts(f"{path}.", attributes, visited, in_deque)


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


def copy_into(part: Any, saved: Mapping[str, Tensor]) -> bool:
    """Copy the saved values if they fit by name and shape, and return whether they did."""
    tensors = tensors_of(part)
    if isinstance(network := part.network if isinstance(part, Target) else part, nn.Module):
        saved = completed(network, saved)
    if {key: values.shape for key, values in saved.items()} != {key: t.shape for key, t in tensors.items()}:
        return False
    with torch.no_grad():
        for key, tensor in tensors.items():
            tensor.copy_(saved[key])
    return True
