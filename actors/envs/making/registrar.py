"""Finds the module whose import registered an id, so that another process can import it too."""

import sys
from contextlib import suppress
from pathlib import Path

import gymnasium as gym

_FOUND_BY_ID = ("gymnasium", "ale_py", "minatar")
_INSTALLED = (sys.prefix, sys.base_prefix)


def with_module(env_id: str) -> str:
    """`module:Id` for a plain id, if there is one. Gymnasium keeps no record, so this reads sources."""
    if ":" in env_id or (spec := gym.registry.get(env_id)) is None:
        return env_id
    maker = spec.entry_point or spec.vector_entry_point
    home = maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", None) or ""
    parts = home.split(".")
    if parts[0] in _FOUND_BY_ID and _is_built_in(env_id, parts[0]):
        return env_id
    own = [name for name in list(sys.modules) if not _file(name).startswith(_INSTALLED)]
    naming = [name for name in own if _registers(name, env_id)]
    # A package may put its ids together from parts. Importing a module imports the packages above it.
    above = [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
    likely = naming or [name for name in above if parts[0] not in _FOUND_BY_ID and _registers(name)]
    importable = [name for name in likely if name != "__main__" and _is_importable(name)]
    return f"{importable[0]}:{env_id}" if importable else env_id


def _is_built_in(env_id: str, package: str) -> bool:
    return package != "gymnasium" or _registers("gymnasium.envs", env_id)


def _file(module: str) -> str:
    return str(getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or "")


def _registers(module: str, env_id: str | None = None) -> bool:
    with suppress(OSError):
        source = Path(_file(module)).read_text("utf-8", "replace") if _file(module).endswith(".py") else ""
        if env_id is None:
            return "register" in source
        return "register(" in source and any(f"{quote}{env_id}{quote}" in source for quote in "\"'")
    return False


def _is_importable(module: str) -> bool:
    """One that was loaded from a path is not, and nor is a second name for the script."""
    top = module.partition(".")[0]
    is_found = any(finder.find_spec(top, None) for finder in sys.meta_path)
    return is_found and _file(module) != _file("__main__")
