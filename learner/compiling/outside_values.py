"""Notices changes in what a user's code reads beside its arguments: globals, closures and their attributes.

A change may be harmless, as in a dict of which the update reads another entry. So it is only a reason to
record the update again, and compare.
"""

import dis
import gc
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from types import CellType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from learner.compiling.python_state import comparable
from learner.python_values import LIBRARIES

# The watch is read between updates, so it stays small. The periodic check finds what it leaves out.
_MOST_PARTS = 32  # Only this many entries of one list, dict or array are watched.
_MOST_VALUES = 200
_HARMLESS_CHANGES = 10  # Each change costs a recording, so a value is dropped after this many.
_MISSING = object()


@contextmanager
def users_calls() -> Iterator[list[FrameType]]:
    """Collect the block's calls of functions that are neither ours, nor torch's, numpy's or Python's."""
    frames: list[FrameType] = []

    def note(frame: FrameType, event: str, argument: Any) -> None:
        if not _is_library(frame.f_globals.get("__name__")):
            frames.append(frame)

    before = sys.gettrace()
    collects = gc.isenabled()
    gc.disable()  # A collection would run the finalisers of unrelated objects.
    sys.settrace(note)
    try:
        yield frames
    finally:
        sys.settrace(before)
        if collects:
            gc.enable()


@dataclass
class _Value:
    """One watched value. `name` is the variable that leads to it."""

    name: str
    read: Callable[[], Any]
    before: Any
    changes: int = 0


class OutsideWatch:
    """Watches the values that some finished calls could read by name. It never touches a tensor."""

    def __init__(self, calls: list[FrameType]) -> None:
        self._attributes = sorted({name for call in calls for name in call.f_code.co_names})
        self._values: list[_Value] = []
        self._visited: dict[int, Any] = {}  # It keeps each object, so that no other gets its id.
        self._waiting: deque[tuple[str, Callable[[], Any]]] = deque()
        # The closure of a function that the update itself defines holds only that update's values.
        inner = {id(constant) for call in calls for constant in call.f_code.co_consts}
        for function in _functions(calls):
            self._waiting += _globals(function)
            if id(function.__code__) not in inner:
                self._waiting += _closure(function)
        for call in calls:
            self._look_into(None, call.f_locals.get("self"))
        self._watch_waiting()

    def changed(self) -> str | None:
        """The variable that is no longer as it was, if there is one."""
        return next((value.name for value in self._values if comparable(value.read()) != value.before), None)

    def changed_number(self) -> str | None:
        """As `changed`, for numbers and lengths alone. A tape shows whether another object matters."""
        numbers = (value for value in self._values if isinstance(value.before, int | float))
        return next((value.name for value in numbers if comparable(value.read()) != value.before), None)

    def accept_changes(self) -> None:
        for value in self._values:
            if (now := comparable(value.read())) != value.before:
                value.before = now
                value.changes += 1
                self._look_into(value.name, value.read())
        self._values = [value for value in self._values if value.changes < _HARMLESS_CHANGES]
        self._watch_waiting()

    def _watch_waiting(self) -> None:
        """Breadth first, so that one large object cannot crowd out the variables themselves."""
        while self._waiting and len(self._values) < _MOST_VALUES:
            name, read = self._waiting.popleft()
            self._values.append(_Value(name, read, comparable(read())))
            self._look_into(name, read())
        self._waiting.clear()

    def _look_into(self, name: str | None, holder: Any) -> None:
        if id(holder) in self._visited or isinstance(holder, int | float | str | bytes | Tensor):
            return
        self._visited[id(holder)] = holder
        self._waiting += [(name or "self", read) for read in _contents(holder)]
        if not (isinstance(holder, ModuleType) and _is_library(holder.__name__)):
            for attribute in self._attributes:
                if _is_stored(holder, attribute):
                    self._waiting.append((name or attribute, partial(getattr, holder, attribute, None)))


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in LIBRARIES


def _functions(calls: list[FrameType]) -> list[FunctionType]:
    """Only the garbage collector can tell which function, and so which closure, a finished call ran."""
    found = (
        part
        for call in calls
        for part in gc.get_referents(call)
        if isinstance(part, FunctionType) and part.__code__ is call.f_code
    )
    return list(dict.fromkeys(found))


def _globals(function: FunctionType) -> Iterator[tuple[str, Callable[[], Any]]]:
    steps = dis.get_instructions(function)
    for name in sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL")}):
        if name in function.__globals__:
            yield name, partial(function.__globals__.get, name)


def _closure(function: FunctionType) -> Iterator[tuple[str, Callable[[], Any]]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield name, partial(_in_cell, cell)


def _contents(holder: Any) -> list[Callable[[], Any]]:
    if isinstance(holder, np.ndarray):
        return [lambda: holder.flat[:_MOST_PARTS].tobytes()]
    if isinstance(holder, dict):
        return [holder.__len__, *(partial(holder.get, key) for key in islice(holder, _MOST_PARTS))]
    if isinstance(holder, list | tuple | deque):
        indices = range(min(len(holder), _MOST_PARTS))
        return [holder.__len__, *(partial(_item, holder, index) for index in indices)]
    return []


def _is_stored(holder: Any, attribute: str) -> bool:
    """Whether it is a plain value or a slot. Reading a property would run code, and a method is made anew."""
    found = inspect.getattr_static(holder, attribute, _MISSING)
    return isinstance(found, MemberDescriptorType) or not (
        found is _MISSING or hasattr(type(found), "__get__")
    )


def _item(holder: Any, index: int) -> Any:
    return holder[index] if index < len(holder) else None


def _in_cell(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None
