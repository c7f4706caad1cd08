"""Imports the user's modules anew for each run of a sweep, so that no run inherits another's variables."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES

from apex.cluster import shipping
from apex.config.schema import Config

# These may be source checkouts that look like the user's code, but our own modules hold on to their classes.
_LIBRARIES = {"gymnasium", "pettingzoo", "jax"}


@contextmanager
def fresh_modules(config: Config) -> Iterator[None]:
    """Hide the modules that `config` needs while the block runs, so that importing them runs them again."""
    packages = _users_packages(config)
    callbacks = {path.partition(":")[0] for path in config.callbacks} - {"__main__"}

    def imported() -> list[str]:
        return [name for name in list(sys.modules) if name in callbacks or name.split(".")[0] in packages]

    hidden = {name: sys.modules.pop(name) for name in imported()}
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*Overriding environment")  # A module registers its ids again.
            yield
    finally:
        for name in imported():
            del sys.modules[name]
        sys.modules.update(hidden)


def _users_packages(config: Config) -> set[str]:
    """Return the top-level names. A package with native code is left out, since that cannot load twice."""
    python, native = set[str](), set[str]()
    for path in shipping.needed_files(config.to_dict()):
        package = path.split("/")[0].removesuffix(".py")
        if path.endswith(".py"):
            python.add(package)
        elif path.endswith(tuple(EXTENSION_SUFFIXES)):
            native.add(package)
    return python - native - _LIBRARIES
