"""Saves and restores the Python values of an algorithm: numbers, arrays, generators and their containers.

A value is first described as a tree. A leaf of it is a plain scalar, and any other node is a pair of a kind
and its content. Only what differs from the algorithm's first tree is saved, since a value that never changed
came from the settings, and a resumed run may have others. A tree is stored as JSON, so it runs no code.
"""

import json
import random
import sys
import warnings
from collections import deque
from collections.abc import Iterable
from enum import Enum
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

UNSAVED = ("unsaved", None)  # The node of a value that a restore leaves as it finds it.
ABSENT = object()  # Stands for a value that the restored algorithm has not made yet.

_SCALARS = frozenset({bool, int, float, str, bytes, type(None)})
_SEQUENCES = {"list": list, "tuple": tuple, "deque": deque, "set": set}
_OURS = ("actors", "apex", "apex_plumbing", "learner", "replay_service")
LIBRARIES = frozenset({*_OURS, "numpy", "pydantic", "torch", *sys.stdlib_module_names})
DEEPEST = 30  # Levels of containers and objects.


def attributes_of(value: Any) -> dict[str, Any] | None:
    """The attributes of a plain object. None for all else, such as a logger, a file or the settings."""
    kind = type(value)
    module = str(kind.__module__)
    is_plain = kind is SimpleNamespace or module.startswith("learner.algorithms.")
    is_library = module.partition(".")[0] in LIBRARIES and not is_plain
    if is_library or isinstance(value, type | Enum | BaseModel | torch.nn.Module | dict | list | tuple):
        return None
    slots = [name for owner in kind.__mro__ for name in vars(owner).get("__slots__", ())]
    filled = {name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)}
    return getattr(value, "__dict__", {}) | filled


def holds_only_scalars(values: Iterable[Any]) -> bool:
    return set(map(type, values)) <= _SCALARS


def describe(value: Any, visited: set[int], depth: int = 0, in_deque: bool = False) -> Any:
    """The tree of a value.

    Args:
        visited: the ids of the objects that have been described, and of the containers that lead here.
        in_deque: tensors are described too. Elsewhere, `State` saves each one under a name of its own.
    """
    if type(value) in _SCALARS:
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return kind, (value.dtype.str, value.shape, value.tobytes())
    if isinstance(value, torch.Tensor) and in_deque:
        readable = value.float() if value.dtype is torch.bfloat16 else value
        return "tensor", describe(readable.numpy(force=True), visited)
    if isinstance(value, np.random.Generator):
        return "generator", describe(value.bit_generator.state, visited)
    if isinstance(value, np.random.RandomState):
        return "random_state", describe(value.get_state(legacy=False), visited)
    if type(value) is random.Random:
        return "random", describe(value.getstate(), visited)
    if id(value) in visited or depth > DEEPEST:
        return UNSAVED

    def inner(part: Any) -> Any:
        return describe(part, visited, depth + 1, in_deque or isinstance(value, deque))

    visited.add(id(value))
    if (attributes := attributes_of(value)) is not None:
        return "object", [(name, inner(part)) for name, part in attributes.items()]
    try:
        if isinstance(value, dict):
            return "dict", [(inner(key), inner(part)) for key, part in list(value.items())]
        for kind, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                parts = list(value)
                nodes = parts if holds_only_scalars(parts) else list(map(inner, parts))
                if isinstance(value, deque):
                    return kind, [value.maxlen, *nodes]
                return "named_tuple" if hasattr(value, "_make") else kind, nodes
        return UNSAVED
    finally:
        visited.remove(id(value))  # One container may well lie in several places.


def changes(tree: Any, first: Any) -> Any:
    """`tree`, with `UNSAVED` in place of each part that is as it was in `first`."""
    if tree == first:
        return UNSAVED
    if not (isinstance(tree, tuple) and isinstance(first, tuple) and tree[0] == first[0]):
        return tree
    kind, content = tree
    if kind in ("dict", "object"):
        before = {repr(key): part for key, part in first[1]}
        if before:
            return kind, [(key, changes(part, before.get(repr(key), ABSENT))) for key, part in content]
    elif kind in ("list", "tuple", "named_tuple") and len(content) == len(first[1]):
        return kind, list(map(changes, content, first[1]))
    return tree


def to_bytes(tree: Any) -> np.ndarray:
    """The tree as JSON, then a zero byte, and then the bytes of its arrays."""
    buffers: list[bytes] = []

    def set_aside(buffer: bytes) -> dict[str, int]:
        buffers.append(buffer)
        return {"bytes": len(buffer)}

    text = json.dumps(tree, default=set_aside).encode()
    return np.frombuffer(bytearray().join([text, b"\0", *buffers]), np.uint8)


def from_bytes(stored: np.ndarray) -> Any:
    text, _, buffers = stored.tobytes().partition(b"\0")
    end = 0

    def take_back(note: dict[str, int]) -> bytes:
        nonlocal end
        end += note["bytes"]
        return buffers[end - note["bytes"] : end]

    return json.loads(text, object_hook=take_back)


def needs_its_class(tree: Any, present: Any) -> bool:
    """Whether `tree` is of an object that only the algorithm's own code can make, and has not made."""
    kind = tree[0] if isinstance(tree, list) else None
    if kind == "named_tuple":
        return not hasattr(present, "_make")
    return kind == "object" and (present is ABSENT or attributes_of(present) is None)


def restored(tree: Any, present: Any, name: str, device: torch.device) -> Any:
    """The value that `tree` describes, or `ABSENT`. Where it can, it changes `present` in place.

    Args:
        name: that of the algorithm's attribute, for a warning.
    """
    if not isinstance(tree, list):
        return tree
    if needs_its_class(tree, present):
        warnings.warn(
            f"the algorithm's `{name}` held objects that its __init__ does not make, so they cannot be "
            "restored: keep their values in dicts, lists or plain tuples",
            stacklevel=1,
        )
        return present

    def inner(node: Any, old: Any = ABSENT) -> Any:
        return restored(node, old, name, device)

    kind, content = tree
    if kind in ("array", "scalar"):
        return _array(kind, content, present)
    if kind == "tensor":
        return torch.tensor(inner(content), device=device)
    if kind in ("generator", "random_state", "random"):
        return _generator(kind, inner(content), present)
    if kind == "object":
        for attribute, node in content:
            if (value := inner(node, getattr(present, attribute, ABSENT))) is not ABSENT:
                object.__setattr__(present, attribute, value)  # A frozen dataclass allows this one.
        return present
    if kind == "dict":
        mapping = present if isinstance(present, dict) else {}
        pairs = [
            (key := inner(key_node), inner(node, mapping.get(key, ABSENT))) for key_node, node in content
        ]
        mapping.clear()
        for key, value in pairs:
            if key is not ABSENT and value is not ABSENT:
                mapping[key] = value
        return mapping
    if kind == "unsaved":
        return present
    if kind == "deque":
        maxlen, *content = content
        present = present if isinstance(present, deque) else deque(maxlen=maxlen)
    olds = list(present) if isinstance(present, list | tuple | deque) else []
    olds += [ABSENT] * (len(content) - len(olds))
    return _sequence(kind, list(map(inner, content, olds)), present)


def _array(kind: str, content: Any, present: Any) -> Any:
    dtype, shape, buffer = content
    values = np.frombuffer(buffer, dtype).reshape(shape).copy()
    if kind == "scalar":
        return values[()]
    is_writable = isinstance(present, np.ndarray) and present.flags.writeable
    if is_writable and (present.shape, present.dtype) == (values.shape, values.dtype):
        present[...] = values  # A tensor or a view may share its memory.
        return present
    return values


def _generator(kind: str, state: Any, present: Any) -> Any:
    if kind == "random":
        present = present if isinstance(present, random.Random) else random.Random()
        present.setstate(state)
    elif kind == "random_state":
        present = present if isinstance(present, np.random.RandomState) else np.random.RandomState()
        present.set_state(state)
    else:
        present = present if isinstance(present, np.random.Generator) else np.random.default_rng()
        present.bit_generator.state = state
    return present


def _sequence(kind: str, values: list[Any], present: Any) -> Any:
    found = [value for value in values if value is not ABSENT]
    if kind in ("tuple", "named_tuple"):
        if len(found) < len(values):
            return present
        return present._make(values) if kind == "named_tuple" else tuple(values)
    if not isinstance(present, _SEQUENCES[kind]):
        return _SEQUENCES[kind](found)
    container: Any = present
    container.clear()
    (container.update if kind == "set" else container.extend)(found)
    return container
