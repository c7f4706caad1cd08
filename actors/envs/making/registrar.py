"""Finds the module whose import registered an id, so that another process can import it too.

Gymnasium does not record who called `register`, and the call is over before apex-rl is imported. So this
looks at the names and constants in the compiled code of the modules that are loaded.
"""

import sys
from importlib.machinery import SourceFileLoader
from types import CodeType

import gymnasium as gym

from apex_plumbing.packages import PACKAGES

_LIBRARIES = ("gymnasium", "ale_py", "minatar")  # `registry.find` knows their ids without a module.
_INSTALLED = (sys.prefix, sys.base_prefix)


def with_module(env_id: str) -> str:
    """Return `module:Id` for a plain id, or the id itself if it needs no module or none is found."""
    if ":" in env_id or (spec := gym.registry.get(env_id)) is None:
        return env_id
    maker = spec.entry_point or spec.vector_entry_point
    home = maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", None) or ""
    parts = home.split(".")
    # Users often register one of Gymnasium's environments under an id of their own.
    if parts[0] in _LIBRARIES and (parts[0] != "gymnasium" or _registers("gymnasium.envs", env_id)):
        return env_id
    candidates = [name for name in list(sys.modules) if _is_users(name) and _registers(name, env_id)]
    if not candidates and parts[0] not in _LIBRARIES:
        # An installed package, or one that builds its ids from parts, registers in or above the env's module.
        packages = [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
        candidates = list(filter(_registers, packages))
    module = next(filter(_is_importable, candidates), None)
    return f"{module}:{env_id}" if module else env_id


def _registers(module: str, env_id: str | None = None) -> bool:
    """Whether the module uses `register` and spells out `env_id`. With no id, `register_envs` will do too."""
    if not _file(module).endswith(".py"):
        return False
    try:
        unread: list[object] = [SourceFileLoader(module, _file(module)).get_code(module)]
    except (OSError, SyntaxError):  # Its file has been removed or edited since the import.
        return False
    names, texts = set[str](), set[str]()
    while unread:
        match unread.pop():
            case CodeType() as code:
                names.update(code.co_names, code.co_varnames)
                unread += code.co_consts
            case tuple(constants) | frozenset(constants):
                unread += constants
            case str(text):
                texts.add(text)
    if env_id is None:
        return any("register" in name for name in names)
    return env_id in texts and any(name.endswith("register") for name in names)


def _is_users(module: str) -> bool:
    return module.partition(".")[0] not in PACKAGES and not _file(module).startswith(_INSTALLED)


def _is_importable(module: str) -> bool:
    """Another process can import neither the script, under any name, nor a module loaded from a path."""
    top = module.partition(".")[0]
    return _file(module) != _file("__main__") and any(finder.find_spec(top, None) for finder in sys.meta_path)


def _file(module: str) -> str:
    """This reads `__dict__`, since asking a lazy module for an attribute would load it."""
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")
