"""Calls a method of an environment by its name, through whatever wraps it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from gymnasium import Env
from gymnasium.vector import VectorEnv

from apex_plumbing.sections import ConfigError


class NoSuchMethod(ConfigError):
    """Neither the environment nor a wrapper has the method that was called."""


def layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, and then the environment itself."""
    while env is not None:
        yield env
        if getattr(env, "unwrapped", env) is env:
            return
        inner = getattr(env, "__dict__", {})
        env = inner.get("env", inner.get("aec_env", env.unwrapped))


def instances(envs: VectorEnv[Any, Any, Any]) -> Sequence[Any]:
    """The single environments of a vector environment that steps them in this process."""
    found = getattr(envs.unwrapped, "envs", ())
    return found if isinstance(found, Sequence) and all(isinstance(env, Env) for env in found) else ()


def find_method(env: Any, method: str) -> Callable[..., Any] | None:
    """The method of the outermost layer that has it, or None."""
    found = (getattr(layer, method, None) for layer in layers(env))
    return next(filter(callable, found), None)


def method_of(env: Any, method: str, env_name: str) -> Callable[..., Any]:
    """Find a method, or raise. A vector environment that lacks it calls it on each environment within."""
    if own := find_method(env, method):
        return own
    if isinstance(env, VectorEnv) and (call := find_method(env, "call")):
        return partial(_call_each, call, method, env_name)
    raise _missing(method, env_name)


def _call_each(call: Callable[..., Any], method: str, env_name: str, /, *args: Any, **kwargs: Any) -> None:
    try:
        call(method, *args, **kwargs)
    except AttributeError as error:
        if repr(method) in str(error):
            raise _missing(method, env_name) from error
        raise


def _missing(method: str, env_name: str) -> NoSuchMethod:
    return NoSuchMethod(f"the environment {env_name} has no method {method!r}, and nor have its wrappers")
