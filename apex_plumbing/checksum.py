"""Tells one Python object from another, for `apex compare` and for a resume's best score."""

import hashlib
import inspect
import pickle
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from apex_plumbing.secret_arguments import HIDDEN, Secret, without_secrets


def checksum(value: Any) -> str:
    """Return eight hex digits that depend on no secret, or "" if the object cannot be pickled."""
    digest = hashlib.sha256()
    try:
        pickler = _Pickler(SimpleNamespace(write=digest.update), protocol=4)
        pickler.fast = True  # The bytes then do not depend on which parts are the same object.
        pickler.dump(value)
    except Exception:  # Pickling runs the object's own code.
        return ""
    return digest.hexdigest()[:8]


class _Pickler(pickle.Pickler):
    """Pickles a function with no import path, such as a lambda, as its code and the variables it reads."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Secret):
            return str, (HIDDEN,)
        if isinstance(value, ModuleType):
            return str, (value.__name__,)
        if isinstance(value, CodeType):
            return tuple, ([value.co_code, value.co_consts, value.co_names],)
        if not (isinstance(value, FunctionType | type) and "<" in value.__qualname__):
            return NotImplemented
        if isinstance(value, type):
            return str, (value.__qualname__,)
        read = inspect.getclosurevars(value)
        variables = without_secrets({**read.globals, **read.nonlocals})
        return tuple, ([value.__code__, value.__defaults__, value.__kwdefaults__, sorted(variables.items())],)
