"""Python objects in a config, which otherwise holds only text and numbers.

An object that has an import path becomes that path. Any other is `Given`: it goes to the run's processes
as Ray sends anything, and the run's files get only a note of it. Nothing is pickled to disk.
"""

import datetime
import inspect
import pkgutil
import re
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, WrapValidator

from apex_plumbing.checksum import checksum
from apex_plumbing.secret_arguments import Secret, concealed, revealed
from apex_plumbing.sections import ConfigError

_MAIN = "__main__:"
_NOTE = re.compile(r"<(Python object|Path|import): (.*)>", re.DOTALL)
_SCALARS = (type(None), bool, int, float, str, Secret, bytes, datetime.date, datetime.datetime)
_LONGEST_TEXT = 64 * 1024  # A stored config cannot be longer.


class Given(str):
    """The text that is stored for an object, with the object as its `value`."""

    value: Any

    def __new__(cls, text: str, value: Any) -> Self:
        given = super().__new__(cls, text)
        given.value = value
        return given

    def __reduce__(self) -> tuple[Any, ...]:
        return Given, (str(self), self.value)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


def named(value: Any) -> Any:
    """Return a class's or function's import path, or `Given` if other processes could not import it."""
    if isinstance(value, str):
        is_scripts = value.startswith(_MAIN) and not isinstance(value, Given)
        found = getattr(sys.modules["__main__"], value.removeprefix(_MAIN), None) if is_scripts else None
        return Given(value, found) if callable(found) else value
    if not callable(value):
        return value
    path = _import_path(value)
    return named(path) if path else Given(_note(value), value)


def import_named(path: str, key: str) -> Any:
    """Return the object at `module:name`. `key` is the setting to blame if there is none."""
    if isinstance(path, Given):
        return path.value
    if note := _NOTE.fullmatch(path):
        raise _not_stored(key, note[2])
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's module, which can raise anything.
        if path.startswith(_MAIN):
            raise _not_stored(key, f"{path.removeprefix(_MAIN)}, of the script that trained") from error
        cause = f"{type(error).__name__}: {error}"
        raise ConfigError(f"{key}: cannot import {path!r} as module:name ({cause})") from error


def stands_for_object(text: str) -> bool:
    return isinstance(text, Given) or bool(_NOTE.fullmatch(text))


def storable(value: Any) -> Any:
    """Return an argument as plain data, with Python's scalars for numpy's, or as `Given` if it is not."""
    if isinstance(value, Given):
        return value
    if isinstance(value, Path):
        return Given(f"<Path: {value}>", value)
    if callable(value) and (path := _import_path(value)):
        return Given(f"<import: {path}>", value)
    try:
        plain = _plain(value)
    except (TypeError, RecursionError):
        return _with_checksum(value)
    return plain if len(repr(plain)) <= _LONGEST_TEXT else _with_checksum(value)


def restored(value: Any, key: str) -> Any:
    """Undo `storable`: return the argument as the user gave it, with its objects and its secrets."""
    if isinstance(value, Given):
        return revealed(value.value, key)
    if not (isinstance(value, str) and (note := _NOTE.fullmatch(value))):
        return revealed(value, key)
    if note[1] == "Path":
        return Path(note[2])
    return import_named(note[2] if note[1] == "import" else value, key)


def _plain(value: Any) -> Any:
    if isinstance(value, np.integer | np.floating | np.bool_ | np.str_) and value.dtype.kind != "m":
        value = value.item()
    if type(value) in (list, tuple, set):
        return type(value)(map(_plain, value))
    if type(value) in (dict, OrderedDict):
        return type(value)((_plain(key), _plain(part)) for key, part in value.items())
    if type(value) not in _SCALARS:
        raise TypeError
    return value


def _import_path(value: Any) -> str | None:
    inner = inspect.unwrap(value) if not isinstance(value, type) else value
    module = getattr(inner, "__module__", None) or ""
    name = getattr(inner, "__name__", "")
    return f"{module}:{name}" if getattr(sys.modules.get(module), name, None) is value else None


def _note(value: Any, digits: str = "") -> str:
    name = getattr(value, "__name__", None)
    name = name.strip("<>") if isinstance(name, str) else type(value).__name__
    return f"<Python object: {name} {digits}>" if digits else f"<Python object: {name}>"


def _with_checksum(value: Any) -> Given:
    return Given(_note(value, checksum(value)), value)


def _not_stored(key: str, what: str) -> ConfigError:
    return ConfigError(
        f"{key} was a Python object ({what}) with no import path, so the run has not stored it. It must be "
        f"given again from Python, as in apex.resume(run, {{{key!r}: ...}}) or apex.evaluate(run, ...)"
    )


def _as_import_path(value: Any, handler: Callable[[Any], Any]) -> Any:
    if hasattr(value, "step") and not callable(value):
        raise ValueError("a run needs many environments, so give a function that makes one: lambda: ...")
    value = named(value)
    return value if isinstance(value, Given) else handler(value)


def _as_task_path(value: Any, handler: Callable[[Any], Any]) -> Any:
    path = _as_import_path(value, handler)
    return _with_checksum(value) if callable(value) and _NOTE.fullmatch(path) else path


def _as_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: storable(value) for name, value in concealed(arguments).items()}


# For a key that names a class or a function.
ImportPath = Annotated[str, WrapValidator(_as_import_path)]
# For such a key that scores depend on, like an environment or an opponent. A checksum tells lambdas apart.
TaskPath = Annotated[str, WrapValidator(_as_task_path)]
# For the arguments of an environment or a wrapper.
Arguments = Annotated[dict[str, Any], AfterValidator(_as_arguments)]
