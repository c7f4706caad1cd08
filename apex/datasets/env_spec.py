"""Converts between a run's `env` section and the Gymnasium specs that name a dataset's environments."""

import inspect
import re
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import EnvSpec, WrapperSpec, load_env_creator

from actors.envs.making.atari import is_atari
from actors.envs.making.registry import extra_for, find
from actors.settings import EnvSettings, EvalEnvSettings
from apex.datasets.known_envs import TIME_LIMIT, KnownEnv, UnknownEnv, known_env
from apex_plumbing.objects import stands_for_object
from apex_plumbing.secret_arguments import without_secrets


def as_settings(spec: EnvSpec | None, eval_spec: EnvSpec | None = None) -> dict[str, Any]:
    """The keys that build the same environments.

    Raises:
        UnknownEnv: the specs do not say enough, or ask for what a dataset may not.
    """
    if spec is None:
        raise UnknownEnv("does not say how to build its environment")
    env = known_env(spec)
    settings = {"env.id": env.id, "env.kwargs": env.kwargs, "env.wrappers": env.wrappers}
    return settings if eval_spec is None else settings | _eval_settings(env, known_env(eval_spec))


def _eval_settings(env: KnownEnv, other: KnownEnv) -> dict[str, Any]:
    """`eval.env` is laid over `env`, so an argument that only `env` has must be set back to its default."""
    wanted = {name: _default(other, name) for name in env.kwargs if name not in other.kwargs} | other.kwargs
    kwargs = {name: value for name, value in wanted.items() if (name, value) not in env.kwargs.items()}
    laid_over = EvalEnvSettings(kwargs=kwargs).laid_over(EnvSettings(id=env.id, kwargs=env.kwargs))
    if laid_over.kwargs != EnvSettings(id=other.id, kwargs=wanted).kwargs:
        raise UnknownEnv("has an eval_env_spec whose arguments cannot be laid over those of its env_spec")
    changes = {
        "eval.env.id": (other.id, env.id),
        "eval.env.kwargs": (kwargs, {}),
        "eval.env.wrappers": (other.wrappers, env.wrappers),
    }
    return {key: value for key, (value, usual) in changes.items() if value != usual}


def _default(env: KnownEnv, name: str) -> Any:
    usual = env.registered.kwargs | {TIME_LIMIT: env.registered.max_episode_steps}
    if name in usual:
        return usual[name]
    try:
        maker = load_env_creator(str(env.registered.entry_point))
    except Exception as error:  # Gymnasium has errors of its own for a package that is missing.
        raise UnknownEnv(f"is of {env.id}, which cannot be loaded ({error}){extra_for(error)}") from error
    for owner in getattr(maker, "__mro__", [maker]):  # A class may hand its arguments on to its parent.
        parameter = inspect.signature(owner).parameters.get(name)
        if parameter and parameter.default is not parameter.empty:
            return parameter.default
    raise UnknownEnv(f"has an eval_env_spec that lacks the argument {name!r} of its env_spec")


def as_spec(env: EnvSettings) -> EnvSpec | None:
    """The environment's spec, less its secrets. None if `gymnasium.make` could not build it from JSON."""
    assert env.id is not None
    wrappers = [
        WrapperSpec(path.rpartition(":")[2], path, dict(kwargs))
        for entry in env.wrappers
        for path, kwargs in ({entry: {}} if isinstance(entry, str) else entry).items()
    ]
    values = [env.id, *env.kwargs.values()]
    values += [value for part in wrappers for value in (part.entry_point, *(part.kwargs or {}).values())]
    if any(isinstance(value, str) and stands_for_object(value) for value in values):
        return None
    kwargs = dict(env.kwargs)
    source = find(env.id)
    if not isinstance(source, EnvSpec):
        name = re.sub(r"\W", "_", env.id.rpartition(":")[2])
        spec = EnvSpec(name, env.id, kwargs=kwargs, additional_wrappers=tuple(wrappers))
    elif is_atari(source):  # Its vector environment, which a run uses, gives other pictures.
        return None
    else:
        spec = replace(
            source,
            max_episode_steps=kwargs.pop(TIME_LIMIT, source.max_episode_steps),
            kwargs=source.kwargs | kwargs,
            additional_wrappers=(*source.additional_wrappers, *wrappers),
        )
    # The arguments that an environment was registered with may hold a secret too.
    wrappers = [replace(part, kwargs=without_secrets(part.kwargs)) for part in spec.additional_wrappers]
    spec = replace(spec, kwargs=without_secrets(spec.kwargs), additional_wrappers=tuple(wrappers))
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec
