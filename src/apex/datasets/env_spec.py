"""Between a run's `env` section and the Gymnasium spec by which a dataset names its environment."""

import json
import re
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from actors.envs.atari import is_atari
from actors.envs.registry import find
from actors.settings import EnvSettings
from apex_plumbing.objects import stands_for_object

_TIME_LIMIT = "max_episode_steps"


def as_settings(spec: EnvSpec | None) -> dict[str, Any]:
    """The keys that build the same environment. There are none if the spec does not say enough."""
    if spec is None or not isinstance(spec.entry_point, str):
        return {}
    if any(wrapper.kwargs is None for wrapper in spec.additional_wrappers):
        return {}
    kwargs = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    wrappers = [{wrapper.entry_point: wrapper.kwargs} for wrapper in spec.additional_wrappers]
    known = gym.registry.get(spec.id)
    if known and known.entry_point == spec.entry_point and not known.additional_wrappers:
        env_id = spec.id
        usual = json.loads(json.dumps(known.kwargs, default=repr))
        kwargs = {name: value for name, value in kwargs.items() if (name, value) not in usual.items()}
        if spec.max_episode_steps not in (None, known.max_episode_steps):
            kwargs[_TIME_LIMIT] = spec.max_episode_steps
    else:  # Whatever registers it has not been imported.
        env_id = spec.entry_point
        if spec.max_episode_steps:
            wrappers.insert(0, {"gymnasium.wrappers:TimeLimit": {_TIME_LIMIT: spec.max_episode_steps}})
    return {"env.id": env_id, "env.kwargs": kwargs, "env.wrappers": wrappers}


def as_spec(env: EnvSettings) -> EnvSpec | None:
    """None if `gymnasium.make` could not build the same environment from JSON."""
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
            max_episode_steps=kwargs.pop(_TIME_LIMIT, source.max_episode_steps),
            kwargs=source.kwargs | kwargs,
            additional_wrappers=(*source.additional_wrappers, *wrappers),
        )
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec
