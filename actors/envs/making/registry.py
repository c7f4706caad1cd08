"""Finds the environment that an id names, and the extra that it needs."""

import difflib
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from actors.envs.making import envpool_envs, gymnax_envs
from actors.envs.making.diagnosis import in_words
from apex_plumbing.objects import import_named, stands_for_object
from apex_plumbing.packages import how_to_install
from apex_plumbing.sections import ConfigError

# The extra to install, by a word in the error: a package's import name, or Gymnasium's name for it.
_EXTRAS = {
    "gymnax": "gymnax",
    "envpool": "envpool",
    "Box2D": "box2d",
    "MuJoCo": "mujoco",
    "mujoco": "mujoco",
    "ale_py": "atari",
    "gymnasium_robotics": "robotics",
    "minatar": "minatar",
    "mpe2": "multi-agent",
    "pygame": "multi-agent",
}
_OF_VERSIONS = (gym.error.VersionNotFound, gym.error.DeprecatedEnv)
_HOW_TO_NAME = (
    ". If an import registers it, name that module too: env.id=MODULE:{0}, or eval.env.id=MODULE:{0} for "
    "`apex eval`. If your script registers it, move that into a module"
)


def find(env_id: str) -> EnvSpec | Callable[..., Any]:
    """A Gymnasium id, `module:Id` (which an import registers),
    `module:callable`, `gymnax/ID` or `envpool/ID`."""
    if stands_for_object(env_id):
        return cast(Callable[..., Any], import_named(env_id, "env.id"))
    module_name, _, name = env_id.rpartition(":")
    if module_name.endswith(".py"):
        meant = f"{Path(module_name).stem}:{name}"
        raise ConfigError(f"env.id: name a module in the working folder, not its file. Did you mean {meant}?")
    module = None
    try:
        if env_id.startswith(gymnax_envs.PREFIX):
            gymnax_envs.check_name(name := env_id.removeprefix(gymnax_envs.PREFIX))
            return partial(gymnax_envs.make_gymnax, name)
        if env_id.startswith(envpool_envs.PREFIX):
            importlib.import_module("envpool")
            return partial(envpool_envs.Pool, env_id.removeprefix(envpool_envs.PREFIX))
        if module_name:
            module = import_named(f"{module_name}:", "env.id")
            if callable(maker := getattr(module, name, None)) and name not in gym.registry:
                return maker
        if module_name == "__main__" and name not in gym.registry:
            import_named(env_id, "env.id")  # It raises, and says what to do.
        _register(name)
        return gym.spec(name)
    except (ConfigError, ImportError) as error:
        problem = str(error).removeprefix("env.id: ")
        if error.__cause__ is not None and not str(error.__cause__).strip():
            problem += f": {in_words(error.__cause__)}"
        raise ConfigError(f"env.id: {problem}{extra_for(error)}") from error
    except gym.error.Error as error:
        near = "".join(f". Did you mean {match}?" for match in _near(name, module)[-1:])
        advice = near or ("" if module or isinstance(error, _OF_VERSIONS) else _HOW_TO_NAME.format(name))
        raise ConfigError(
            f"env.id: {str(error).rstrip('. ') if advice else error}{advice}".replace("?.", "?")
        ) from None


def _near(name: str, module: ModuleType | None) -> list[str]:
    """The ids that the user may have meant, beyond Gymnasium's own suggestions. The likeliest is last."""
    if versions := [known for known in gym.registry if known.rpartition("-v")[0] == name]:
        return versions
    if module is not None:
        makers = [known for known, value in vars(module).items() if callable(value)]
        return [f"{module.__name__}:{match}" for match in difflib.get_close_matches(name, makers, 1)]
    return [":".join(name.rsplit(".", 1))] if "." in name and "-" not in name else []


def extra_for(error: Exception) -> str:
    """A sentence on the extra that brings the package which `error` misses, if there is one."""
    is_missing = isinstance(error, ImportError | gym.error.DependencyNotInstalled) or isinstance(
        error.__cause__, ImportError
    )
    found = [extra for word, extra in _EXTRAS.items() if is_missing and word in str(error)]
    return f". Install the extra: {how_to_install(found[0])}" if found else ""


def _register(name: str) -> None:
    if name.startswith("ALE/") or "NoFrameskip-" in name:
        importlib.import_module("ale_py")
    elif name.startswith("MinAtar/") and not any(known.startswith("MinAtar/") for known in gym.registry):
        importlib.import_module("minatar.gym").register_envs()
